import json
from pathlib import Path

import pytest

from s2bt import storage
from s2bt.errors import S2btError


def write(folder, **files):
    with storage.output_folder(folder, "thing") as output:
        for name, text in files.items():
            output.path(name).write_text(text)
        output.commit({})


def contents(folder):
    return {path.name: path.read_text() for path in Path(folder).iterdir() if path.name != storage.MANIFEST}


def test_a_rewrite_replaces_our_files_and_keeps_the_users():
    write("out", a="1", b="1")
    Path("out/notes.txt").write_text("mine")
    write("out", a="2")
    assert contents("out") == {"a": "2", "notes.txt": "mine"}


def test_a_users_file_of_the_same_name_is_never_replaced():
    Path("out").mkdir()
    Path("out/a").write_text("mine")
    with pytest.raises(S2btError, match="not written by s2bt"):
        write("out", a="ours")
    assert contents("out") == {"a": "mine"}


def test_a_failure_leaves_the_old_folder_or_none():
    write("old", a="1")
    for folder in ("old", "deep/new"):
        with pytest.raises(OSError, match="full"), storage.output_folder(folder, "thing") as output:
            output.path("a").write_text("half")
            raise OSError("full")
    assert contents("old") == {"a": "1"}
    assert not Path("deep").exists()


@pytest.mark.parametrize("moves", range(3))
def test_a_stop_while_publishing_is_never_taken_as_whole_and_is_finished_later(moves, monkeypatch):
    write("out", a="1", b="1")
    allowed, replace = iter(range(moves)), Path.replace
    with monkeypatch.context() as patch, pytest.raises(StopIteration):
        patch.setattr(Path, "replace", lambda *args: (next(allowed), replace(*args)))
        write("out", a="22", b="22")
    with pytest.raises(S2btError, match="interrupted"):
        storage.read_manifest("out", "thing")
    with storage.output_folder("out", "thing"):
        pass
    assert contents("out") == {"a": "22", "b": "22"}
    assert storage.read_manifest("out", "thing")["files"] == {"a": 2, "b": 2}


def test_a_second_writer_is_refused():
    with storage.output_folder("out", "thing"), pytest.raises(S2btError, match="Another run"):
        write("out", a="1")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format": 99}, "Upgrade s2bt"),
        ({"kind": "other"}, "kind 'other'"),
        ({"files": {"a": 5}}, "truncated"),
        ({"files": {"../x": 1}}, "outside"),
    ],
)
def test_unusable_folders_are_refused(change, message):
    write("out", a="1")
    manifest = Path("out", storage.MANIFEST)
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | change))
    with pytest.raises(S2btError, match=message):
        storage.read_manifest("out", "thing")
