"""`fsda benchmark accuracy` and `fsda benchmark tables`."""

import json
import re
import shutil

import pytest
from scipy import stats

from fsda_core.benchmark.accuracy_table import accuracy_table, with_fresh_tables
from fsda_core.benchmark.derived_sets import halves
from fsda_core.benchmark.plan import read_plan
from fsda_core.data.streets import write_streets
from fsda_core.errors import UserError
from tests.helpers import ROOT, error_of, fsda, same_weights

PAIRS = """
weights: {weights}
size: 64
source_steps: 2
steps: 2
settings: {{SOLVER.IMS_PER_BATCH: 4, MODEL.DEVICE: cpu}}
pairs:
  fog:
    source: source.json
    shots: [shots.json, {more}]
    test: test.json
"""
HALVES = """
base: pairs.yaml
test: half
speed: yes
shot_sets: 1
methods:
  joint:
  six shots: {method: joint, shots: 6}
  teacher: {method: joint, other_half: unlabelled}
  control: {method: joint, other_half: unused}
  oracle: {method: joint, other_half: labelled}
  truth: {method: joint, other_half: true-labels}
  longer: {method: joint, settings: {SOLVER.MAX_ITER: 3}}
"""


@pytest.fixture(scope="module")
def benchmark(scenes, source_run, tmp_path_factory):
    folder = tmp_path_factory.mktemp("benchmark")
    more = write_streets(folder, "more", 3, foggy=True, seed=7)
    (folder / "pairs.yaml").write_text(PAIRS.format(weights=source_run.model, more=more))
    (folder / "main.yaml").write_text("base: pairs.yaml\nmethods: [source-only, joint, asyfod]")
    (folder / "halves.yaml").write_text(HALVES)
    command = ["benchmark", "accuracy", folder / "main.yaml", folder / "halves.yaml"]
    command += ["--data", scenes.source.parent, "--out", folder / "out"]
    fsda(*command)
    return folder / "out", command


def runs_of(out, plan):
    runs = json.loads((out / f"{plan}.json").read_text())["runs"]
    return {(run["row"], run["shot_set"]): run for run in runs}


def test_a_run_is_that_of_fsda_adapt(benchmark, scenes, source_run, tmp_path):
    out, _ = benchmark
    fsda(
        *("adapt", "--source", scenes.source, "--shots", out.parent / "more.json"),
        *("--test", scenes.test, "--weights", source_run.model, "--out", tmp_path),
        *("--size", 64, "--source-steps", 2, "--steps", 2, "SOLVER.IMS_PER_BATCH", 4),
    )
    run = runs_of(out, "main")["asyfod", 2]
    folder = out / "benchmark-runs" / "fog" / run["folder"]
    assert same_weights(tmp_path / "model_final.pth", folder / "model_final.pth")
    scores = json.loads((tmp_path / "results.json").read_text())["asyfod"]
    assert run["scores"] == pytest.approx(scores, abs=1e-3)
    assert run["shots"] == "0000.jpg 0001.jpg 0002.jpg"
    assert str(out.parent) not in (out / "main.json").read_text()


def test_equal_runs_train_once_and_others_apart(benchmark):
    out, _ = benchmark
    main, halves = runs_of(out, "main"), runs_of(out, "halves")
    assert main["source-only", 1]["folder"] == main["source-only", 2]["folder"]
    assert main["joint", 1]["folder"] == halves["joint", 1]["folder"]
    assert len({run["folder"] for run in (*main.values(), *halves.values())}) == 1 + 4 + 6
    assert len(halves["six shots", 1]["shots"].split()) == 6
    further = (out / "benchmark-runs/fog" / halves[x, 1]["folder"] for x in ("control", "truth"))
    steps = [re.search(r"\d+ steps of .* images", (x / "log.txt").read_text())[0] for x in further]
    assert steps == [
        "6 steps of 3 source + 1 target images",
        "6 steps of 2 source + 1 target + 1 unlabelled images",
    ]
    assert halves["joint", 1]["images_a_second"] > 0 and "MB" in (out / "halves.md").read_text()


def test_no_scored_image_is_trained_on(benchmark):
    out, _ = benchmark
    scored, other = (
        {image["file_name"] for image in json.loads(path.read_text())["images"]}
        for path in (out / f"benchmark-runs/fog/halves/{x}-half.json" for x in ("scored", "other"))
    )
    assert (len(scored), len(other), len(scored | other)) == (3, 2, 5)
    runs = runs_of(out, "halves")
    assert {run["test_images"] for run in runs.values()} == {3}
    assert set(runs["oracle", 1]["shots"].split()) == {name.split("/")[-1] for name in other}


def test_chosen_shots_are_of_the_other_half_and_those_of_fsda_suggest(benchmark, scenes, tmp_path):
    out, command = benchmark
    rows = {k: {"method": "joint", "other_half": k, "shots": 1} for k in ("random", "suggested")}
    plan = {"base": "pairs.yaml", "test": "half", "shot_sets": 1, "methods": rows}
    (out.parent / "chosen.yaml").write_text(json.dumps(plan))
    fsda(*command[:2], out.parent / "chosen.yaml", *command[4:])
    runs, folder = runs_of(out, "chosen"), out / "benchmark-runs/fog"
    assert runs["random", 1]["shots"] in runs_of(out, "halves")["oracle", 1]["shots"].split()
    source = folder / runs_of(out, "main")["source-only", 1]["folder"] / "model_final.pth"
    fsda("suggest", source, folder / "chosen/other-half.json", "-n", 1, "--out", tmp_path)
    assert [file.name for file in tmp_path.glob("images/*")] == [runs["suggested", 1]["shots"]]


def test_an_interrupted_benchmark_continues(benchmark, capsys):
    out, command = benchmark
    before = runs_of(out, "main")
    shutil.rmtree(out / "benchmark-runs" / "fog" / before["joint", 2]["folder"])
    capsys.readouterr()
    fsda(*command)
    assert capsys.readouterr().out.count("2 steps of") == 1
    assert [run["scores"] for run in runs_of(out, "main").values()] == [
        run["scores"] for run in before.values()
    ]


def test_a_mistake_in_the_last_run_stops_the_first(benchmark, scenes, tmp_path):
    plan = benchmark[0].parent / "wrong.yaml"
    plan.write_text("base: pairs.yaml\nmethods: [joint, asyfot]")
    command = ["benchmark", "accuracy", plan, "--data", scenes.source.parent, "--out", tmp_path]
    assert "no method 'asyfot'" in error_of(*command)
    assert not list(tmp_path.rglob("*.pth"))
    (other := tmp_path / "other").mkdir()
    (other / "wrong.md").write_text("mine")
    assert "already holds wrong.md" in error_of(*command[:-1], other)


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ("", "'methods' must be given"),
        ("methods: [a, a]", "without repeats"),
        ("method: [a]", "has method. Its keys are"),
        ("methods: [a]\nsteps: 1.5", "'steps' must be a whole number"),
        ("methods: [a]\nreference: b", "'reference' must be one of a"),
        ("methods: [a]\nonly: [q]", "'only' names q"),
        ("methods: {a: {other_half: labelled}}", "needs 'test: half'"),
        ("methods: {a: {settings: {K: [1, 2]}}}", "a list in quotes"),
        ("methods: [a]\npairs: {../p: {source: s, shots: t, test: u}}", "also a folder's"),
        ("methods: [a]\npairs: {p: {source: s}}", "needs 'source', 'shots' and 'test'"),
    ],
)
def test_a_plans_mistakes_are_named(tmp_path, lines, message):
    (tmp_path / "base.yaml").write_text("pairs: {p: {source: s, shots: t, test: u}}")
    (tmp_path / "plan.yaml").write_text(f"base: base.yaml\n{lines}")
    with pytest.raises(UserError, match=message):
        read_plan(tmp_path / "plan.yaml")


def test_a_plans_paths_start_at_its_folder(tmp_path):
    pair = "{source: demo_source, shots: 'a.json::images=pictures', test: /b.json}"
    (tmp_path / "plan.yaml").write_text(f"methods: [joint]\npairs: {{p: {pair}}}")
    found = read_plan(tmp_path / "plan.yaml").pairs["p"]
    assert (found.source, found.test) == ("demo_source", "/b.json")
    assert found.shots == [f"{tmp_path}/a.json::images={tmp_path}/pictures"]


def test_the_table_against_scipys_paired_test():
    scores = {
        "source-only": [10, 10, 30, 30],
        "base": [20, 22, 40, 46],
        "<b>|new": [23, 26, 43.5, 49],
        "same": [21, 20, 29, 50],
    }
    runs = [
        {"row": row, "pair": "ab"[i // 2], "shot_set": i % 2, "seconds": 90}
        | {"scores": {"AP": value, "AP50": 2 * value}}
        for row, values in scores.items()
        for i, value in enumerate(values)
    ]
    lines = accuracy_table({"reference": "base", "score": "AP", "runs": runs}).splitlines()
    new, same = ([cell.strip() for cell in line[1:-1].split(" | ")] for line in lines[-2:])
    low, high = stats.ttest_rel(scores["<b>|new"], scores["base"]).confidence_interval()
    difference = f"{(low + high) / 2:+.1f} ± {(high - low) / 2:.1f}"
    spreads = ["24.5 ± 2.1", "46.2 ± 3.9"]
    assert new == [r"&lt;b&gt;\|new", *spreads, "35.4 / 70.8", difference, "+13.0", "1.5"]
    assert same[4].endswith("within noise")
    assert same[5] == "-1.0"


def test_seeds_that_repeat_one_result_give_no_interval():
    runs = [
        {"row": row, "pair": "a", "shot_set": 1, "seed": seed, "seconds": 0}
        | {"scores": {"AP": 1, "AP50": value}}
        for row, value in (("base", 10), ("new", 14))
        for seed in range(3)
    ]
    last = accuracy_table({"reference": "base", "score": "AP50", "runs": runs}).splitlines()[-1]
    assert [cell.strip() for cell in last.split("|")[2:5]] == ["14.0", "1.0 / 14.0", "+4.0"]


def test_tables_rewrites_what_is_marked_and_nothing_else(benchmark, tmp_path):
    out, _ = benchmark
    shutil.copy(out / "main.json", tmp_path)
    page = "Before\n<!-- table: main.json -->\n{}<!-- end -->\n| after |\n"
    (tmp_path / "page.md").write_text(page.format("| old |\n"), encoding="utf-8")
    fsda("benchmark", "tables", tmp_path / "page.md")
    table = (out / "main.md").read_text(encoding="utf-8")
    assert (tmp_path / "page.md").read_text(encoding="utf-8") == page.format(table)
    (tmp_path / "page.md").write_text(unclosed := "<!-- table: main.json -->\n" + page.format(""))
    assert "<!-- end -->" in error_of("benchmark", "tables", tmp_path / "page.md")
    assert (tmp_path / "page.md").read_text() == unclosed


def test_the_docs_tables_are_those_of_the_committed_results():
    page = ROOT / "docs" / "results.md"
    assert "<!-- table:" in page.read_text(encoding="utf-8")
    assert with_fresh_tables(page) == page.read_text(encoding="utf-8")


@pytest.mark.parametrize(("groups", "scored"), [(None, "13"), (r"^000[0-2]|^0", "134")])
def test_alternate_halves_keep_groups_whole(scenes, tmp_path, groups, scored):
    half, _ = halves(str(scenes.test), tmp_path, "alternate", groups)
    names = [image["file_name"][-5] for image in json.loads(half.read_text())["images"]]
    assert "".join(names) == scored
    with pytest.raises(UserError, match=r"finds nothing in 0000\.jpg"):
        halves(str(scenes.test), tmp_path, "alternate", "flight")
