import itertools
import json
import math
import shutil

import numpy as np
import pytest
import torch
from detectron2.structures import Boxes, Instances
from PIL import Image

from fsda_core.checkpoint import load_detector
from fsda_core.data import load_dataset
from fsda_core.errors import UserError
from fsda_core.teaching import CloseUps, DetectorLabeller
from sffsda import LabelSet, fit_head, label, load_gan, load_head, synthesize, twin_agreement
from sffsda.label_head import LabelHead
from sffsda.label_head.head import Prediction
from sffsda.label_head.loss import Targets, build_targets, gaussian_radius, head_losses
from sffsda.labelling import export_labels, import_labels, open_labels
from sffsda.labelling.drafts import draft_labels
from tests.helpers import factory_config


def test_twin_labels_cover_the_classes_and_never_replace_a_file(adapted_file, twin_labels):
    labels = LabelSet.read(twin_labels)
    assert [sample.status for sample in labels.samples] == ["twin"] * 10
    assert labels.usable().classes == ["car", "person", "sign"]
    with pytest.raises(UserError, match="exists"):
        label(factory_config("demo-ssd"), load_gan(adapted_file), "g", twin_labels, twin=True)


def test_an_image_with_a_mistaken_class_is_not_a_twin_label(monkeypatch):
    calls = itertools.count()

    def detect(image):
        category = torch.tensor([int(next(calls) % 25 == 0)])  # a "person" in 4% of the twins
        box = Boxes(torch.tensor([[9.0, 9, 40, 40]]))
        return Instances((64, 64), pred_boxes=box, scores=torch.ones(1), pred_classes=category)

    monkeypatch.setattr(CloseUps, "find", lambda _, images: map(detect, images))
    detector = load_detector("demo-ssd")
    labels = draft_labels(
        factory_config("demo-ssd"), load_gan("demo-generator"), detector, 10, "twin"
    )
    assert [[box.name for box in sample.boxes] for sample in labels.samples] == [["car"]] * 10


@pytest.mark.parametrize("classes", [[], ["car"]])
def test_a_class_that_is_always_disputed_is_a_mistake(classes, monkeypatch):
    def detect(image):
        # In every other twin, the car seems rather to be a person.
        scores = torch.tensor([0.3, 0.7] if image.sum() % 2 else [0.9, 0.02])
        boxes = Boxes(torch.tensor([[9.0, 9, 40, 40]] * 2))
        return Instances((64, 64), pred_boxes=boxes, scores=scores, pred_classes=torch.arange(2))

    monkeypatch.setattr("fsda_core.teaching.views._MARGINS", [0.0])
    monkeypatch.setattr(DetectorLabeller, "find", lambda _, images: map(detect, images))
    cfg = factory_config("demo-ssd", "SFFSDA.LABELS.CLASSES", classes)
    labels = draft_labels(cfg, load_gan("demo-generator"), load_detector("demo-ssd"), 10, "twin")
    assert [[box.name for box in sample.boxes] for sample in labels.samples] == [["car"]] * 10


def test_a_larger_count_adds_drafts_and_keeps_the_labels(adapted_file, twin_labels, tmp_path):
    path = shutil.copyfile(twin_labels, tmp_path / "labels.json")
    cfg = factory_config(None, "SFFSDA.LABELS.COUNT", 12)
    samples = open_labels(cfg, load_gan(adapted_file), "g", path).samples
    assert samples[:10] == LabelSet.read(twin_labels).samples
    assert len({tuple(sample.z) for sample in samples}) == len(samples) >= 36


def test_labels_of_another_generator_are_refused_by_name_and_serve_as_drafts(twin_labels, tmp_path):
    other = load_gan("demo-generator")
    with pytest.raises(
        UserError, match=r"labels\.json labels .* another generator .* demo-generator"
    ):
        LabelSet.read_for(twin_labels, other, "demo-generator")
    open_labels(factory_config(), other, "g", tmp_path / "new.json", drafts=twin_labels)
    old, new = LabelSet.read(twin_labels), LabelSet.read_for(tmp_path / "new.json", other, "g")
    assert [(s.z, s.boxes, "draft") for s in old.samples] == [
        (s.z, s.boxes, s.status) for s in new.samples
    ]


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda c: c.update(format_version=2), "Upgrade"),
        (lambda c: c.pop("size"), "'size' is missing"),
        (lambda c: c["samples"][1].update(status="done"), "sample 2's status"),
        (lambda c: c["samples"][2].update(boxes=[["bus", 1, 1, 9, 9]]), "sample 3 has a 'bus'"),
        (lambda c: c["samples"][0].update(boxes=[["car", 1, 1, 9]]), "must be"),
        (lambda c: c["samples"][0].update(boxes=[["car", 1, 1, 9, math.nan]]), "must be"),
        (lambda c: c["samples"][0].update(boxes=[["car", 70, 1, 90, 9]]), "no area"),
        (lambda c: c["samples"][0]["z"].pop(), "damaged"),
        (lambda c: c.update(annotations=[]), "COCO file"),
    ],
)
def test_a_wrong_label_file_names_its_fault(edit, message, twin_labels, tmp_path):
    edit(content := json.loads(twin_labels.read_text()))
    (path := tmp_path / "edited.json").write_text(json.dumps(content))
    with pytest.raises(UserError, match=message):
        LabelSet.read(path)


def test_a_label_file_as_an_editor_saves_it_reads_the_same(twin_labels, tmp_path):
    content = json.loads(twin_labels.read_text())
    name, x0, y0, x1, y1 = content["samples"][0]["boxes"][0]
    content["samples"][0]["boxes"][0] = [f" {name.upper()}", x1, y1, x0, y0]
    (path := tmp_path / "edited.json").write_text(
        json.dumps(content, indent=2), "utf-8-sig", newline="\r\n"
    )
    assert LabelSet.read(path) == LabelSet.read(twin_labels)


def test_labels_go_through_another_tool_as_coco(adapted_file, twin_labels, tmp_path):
    gan, labels = load_gan(adapted_file), LabelSet.read(twin_labels)
    coco = export_labels(labels, gan, tmp_path / "export")
    content = json.loads(coco.read_text())
    assert content["licenses"] == content["annotations"][0]["segmentation"] == []  # for CVAT
    # The tool enlarges, renames and reorders the images; the person skips one and adds a class.
    for entry in content["images"]:
        picture = Image.open(coco.parent / entry["file_name"]).resize((128, 128))
        entry.update(
            file_name=f"upload/3f-{entry['file_name'][7:-4]}_png.jpg", width=128, height=128
        )
        picture.save(tmp_path / entry["file_name"].removeprefix("upload/"))
    content["images"].reverse()
    content["annotations"] = [box for box in content["annotations"] if box["image_id"] != 2]
    for box in content["annotations"]:
        box["bbox"] = [2 * value for value in box["bbox"]]
        del box["area"]
    content["categories"].append({"id": 9, "name": "bus"})
    content["annotations"].append({"image_id": 1, "category_id": 9, "bbox": [2, 4, 20, 10]})
    (returned := tmp_path / "returned.json").write_text(json.dumps(content))

    path = shutil.copyfile(twin_labels, tmp_path / "labels.json")
    imported = import_labels(gan, "g", path, returned, images=tmp_path)
    assert [s.status for s in imported.samples] == ["accepted", "rejected", *["accepted"] * 8]
    assert imported.samples[0].boxes[-1] == ("bus", 1, 2, 11, 7)
    assert imported.samples[5].boxes[0] == pytest.approx(labels.samples[5].boxes[0])
    assert LabelSet.read(path) == imported
    assert LabelSet.read(*tmp_path.glob("labels.before-import-*")) == labels

    other = load_gan("demo-generator")
    open_labels(factory_config(), other, "g", tmp_path / "other.json", drafts=twin_labels)
    with pytest.raises(UserError, match="another generator"):
        import_labels(other, "g", tmp_path / "other.json", coco)


def test_the_radius_is_centernets():
    assert gaussian_radius(torch.tensor([64.0, 64.0])) == 17


def test_the_focal_loss_equals_a_loop():
    torch.manual_seed(0)
    boxes = torch.tensor([[4.5, 3.2, 8, 6], [5.9, 4.1, 7, 7], [10.0, 11.9, 2, 1]])
    targets = Targets(*(t[None] for t in build_targets(boxes, torch.tensor([0, 0, 1]), 2, 12)))
    assert (targets.heat == 1).nonzero()[:, 1:].tolist() == [[0, 3, 4], [0, 4, 5], [1, 11, 10]]
    assert targets.heat[0, 0, 3, 3] == pytest.approx(math.exp(-1 / (2 * 0.5**2)))
    prediction, total = Prediction(*torch.randn(3, 1, 2, 12, 12)), 0.0
    for p, y in zip(prediction.heat.sigmoid().flatten(), targets.heat.flatten(), strict=True):
        total -= (1 - p) ** 2 * p.log() if y == 1 else (1 - y) ** 4 * p**2 * (1 - p).log()
    torch.testing.assert_close(head_losses(prediction, targets)["loss_heat"], total / 3)


@pytest.mark.parametrize("margin", [0, 8])
def test_a_perfect_prediction_costs_nothing_and_decodes_to_its_boxes(margin, monkeypatch):
    head = LabelHead(["a", "b"], [4], width=4, grid=32, resolution=64, margin=margin)
    boxes = torch.tensor([[3.0, 5.5, 20.25, 30], [30, 2, 62, 41]])
    heat, offset, size, weight = (
        t[None] for t in build_targets(head.to_cells(boxes), torch.arange(2), 2, 32)
    )
    perfect = Prediction(20.0 * (heat == 1) - 10, offset, size)
    assert max(head_losses(perfect, Targets(heat, offset, size, weight)).values()) < 1e-6
    monkeypatch.setattr(head, "forward", lambda maps: perfect)
    (found,) = head.detect([], 0.3)
    torch.testing.assert_close(found.pred_boxes.tensor[found.pred_classes.argsort()], boxes)


def test_a_fitted_head_writes_a_set_with_its_twins(adapted_file, twin_labels, tmp_path):
    cfg, gan = factory_config(None, "SFFSDA.HEAD.FOLDS", 2), load_gan(adapted_file)
    path = fit_head(cfg, gan, LabelSet.read(twin_labels), tmp_path)
    held_out = json.loads((tmp_path / "held_out.json").read_text())
    assert 0 < held_out["IoU"] < 1 and held_out["boxes"] >= 10
    with pytest.raises(UserError, match="another generator than demo-generator"):
        load_head(path, gan.twin, "demo-generator")

    judging = factory_config("demo-ssd", "SFFSDA.METRICS.SAMPLES", 24)
    assert twin_agreement(judging, gan, load_head(path, gan, "g")[0])["label head AP50"] > 50
    assert twin_agreement(judging, gan.twin) == {"box IoU": pytest.approx(1)}

    images = load_dataset(synthesize(cfg, gan, *load_head(path, gan, "g"), tmp_path / "set"))
    twins = load_dataset(tmp_path / "set" / "twins.json")
    assert len(images.records) == cfg.SFFSDA.SYNTHESIS.COUNT
    assert all(record["annotations"] for record in images.records)
    for image, twin in zip(images.records, twins.records, strict=True):
        assert image["annotations"] == twin["annotations"]
        a, b = (np.asarray(Image.open(r["file_name"]), float).ravel() for r in (image, twin))
        assert 0.8 < np.corrcoef(a, b)[0, 1] < 1
    with pytest.raises(UserError, match="already holds"):
        synthesize(cfg, gan, *load_head(path, gan, "g"), tmp_path / "set")
