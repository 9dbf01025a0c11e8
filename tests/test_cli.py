from pathlib import Path

import pytest

from s2bt.cli.main import COMMANDS, main


@pytest.mark.parametrize("name", [*COMMANDS, "eurosat", "rois", "scenes"])
def test_help_and_unknown_flags(cli, name):
    assert cli(name, "--help").out.startswith(f"Usage: {name}")
    assert "Unknown command line flag 'nonsense'" in cli(name, "--nonsense=1", status=1).err


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--epochs=-1", "at least 0"),
        ("--optimizer=sgd", "adamw, lars"),
        ("--projector=a", "list of numbers"),
        ("--bands=B13", "not a Sentinel-2 band"),
        ("--config=x", "paper"),
        ("stray", "Did not expect"),
    ],
)
def test_bad_values_name_the_remedy(cli, flag, message):
    assert message in cli("pretrain", "--records=r", "--out=m", flag, status=1).err


def test_a_config_file_as_windows_saves_it(cli):
    Path("mine.cfg").write_text("\ufeff# Mine\r\n\r\n  --Batch-Size = '1'  # Small\r\n", encoding="utf-8")
    assert (
        "--batch_size=1 is out of range" in cli("pretrain", "--records=r", "--out=m", "--config=mine.cfg", status=1).err
    )


def test_the_list_of_commands(capsys):
    main([])
    listed = capsys.readouterr().out
    assert all(f"  {name} " in listed for name in COMMANDS)
    with pytest.raises(SystemExit, match="not a command"):
        main(["detcet"])
