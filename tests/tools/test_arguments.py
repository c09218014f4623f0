import pytest
from fsda_tools.adapt import build_parser
from fsda_tools.cli import COMMANDS, main

TWICE = {
    "adapt --source s --shots a --out o --shots b": "--shots",
    "adapt --source s --shots t --out o --steps=0 SEED 1 --steps 2": "--steps",
    "benchmark accuracy plan.yaml --out a --out b": "--out",
    "benchmark ops --scales 1 --scales 2 3": "--scales",
    "data check l.json --class-map a --class-map b": "--class-map",
    "export m.pth m.onnx --threshold 0.1 --threshold 0.2": "--threshold",
    "factory run --generator g --out o --target a --target b": "--target",
    "factory finetune d --out o --test a --test b": "--test",
    "predict m.pth images --out o --size 32 --size 64": "--size",
    "suggest m.pth images --out o -n 1 -n2": "-n",
    "train --config-file a.yaml --config b.yaml": "--config-file",
    "train --eval-only DATASETS.TEST a SEED 1 DATASETS.TEST b": "DATASETS.TEST",
}


@pytest.mark.parametrize(("line", "flag"), TWICE.items())
def test_a_flag_with_two_values_is_refused(line, flag, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(SystemExit) as stopped:
        main(line.split())
    error = capsys.readouterr().err.splitlines()[-1]
    assert stopped.value.code == 2 and flag in error and "given twice" in error


def test_that_covers_every_command():
    assert {line.split()[0] for line in TWICE} == set(COMMANDS)


def test_the_same_value_again_and_a_later_setting_are_accepted():
    line = "--source s --shots a --shots a --out o SEED 1 SEED 2"
    assert build_parser().parse_intermixed_args(line.split()).shots == "a"
