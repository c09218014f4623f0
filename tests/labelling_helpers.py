from fsda_core.labelling.server import LabellingServer


def edit_of(page, index, **change):
    """What a tab that shows `page` sends for a new `status`, `boxes` or `classes`."""
    image = page["images"][index]
    before = {"classes": page["classes"], "status": image["status"], "boxes": image["boxes"]}
    return {"image": image["id"], "before": before, "after": before | change}


def instead_of_a_person(monkeypatch, changes):
    """`changes(page)` lists what happens to the first few images before Done is pressed."""

    def serve(server):
        page = server.save({})
        pairs = zip(range(len(page["images"])), changes(page), strict=False)
        assert not server.save({str(i): edit_of(page, i, **new) for i, new in pairs})["notices"]

    monkeypatch.setattr(LabellingServer, "serve_forever", serve)
