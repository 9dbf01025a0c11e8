"""What each release stored still opens whole, and what is damaged or too new is refused."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import rasterio
import shapely

from s2bt import storage
from s2bt.records.store import RecordSet
from s2bt.review.server import open_review
from tests.formats import make
from tests.makers import FIVE, box, contents, write_raster

RELEASES = sorted(Path(make.__file__).parent.glob("*.zip"))
SCENE = "2024-05-01.tif"
READERS = {
    "records": ["train", "--records=k/records", "--encoder=k/encoder", "--out=new"],
    "encoder": ["embed", SCENE, "--encoder=k/encoder", "--out=new.npz"],
    "classifier": ["classify", SCENE, "--model=k/classifier", "--out=new"],
    "index": ["search", "--index=k/index", f"--lon={make.POINT.x}", f"--lat={make.POINT.y}", "--json"],
    "segmenter": ["segment", SCENE, "--model=k/segmenter", "--out=new"],
}


def unpack(release):
    shutil.unpack_archive(release, "k")
    make.write_inputs()
    return json.loads(Path("k/expected.json").read_text())


@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.stem)
def test_a_releases_folders_open_and_can_be_added_to(release, cli):
    expected = unpack(release)
    batch = next(RecordSet.open("k/records").batches("train"))
    assert sorted(batch["label"]) == [0, 0, 1, 1]
    np.testing.assert_allclose(
        batch["chip"][batch["id"] == "row 2"][0], np.moveaxis(make.day(30), 0, -1)[8:72, 8:72] / 1e4
    )
    for model, scores in expected["scores"].items():
        found = cli("classify", f"--model=k/{model}", "--rois=rois.csv", f"--scenes={SCENE}", "--out=s.csv", "--json")
        np.testing.assert_allclose(found.json["scores"], scores, atol=0.03)
    assert cli(*READERS["index"]).json[0]["id"] == expected["hit"]
    regions = open_review("k/index", "k/review").regions
    (card,) = regions.cards([regions.pick(make.POINT, "2024-05-01")])
    assert shapely.geometry.shape(card["outline"]).distance(make.POINT) < 1e-6
    assert regions.painter.close_up(regions.spot(card["item"]), False)[24, 24, 3] == 255
    write_raster("2024-06-01.tif", make.day(20), names=FIVE)
    assert cli("index", SCENE, "2024-06-01.tif", "--stride=8", "--out=k/index", "--json").json["count"] == 50
    assert {hit["date"] for hit in cli(*READERS["index"]).json} == {"2024-05-01", "2024-06-01"}
    *earlier, latest = make.watch("k/monitoring", [10, 20, 40])
    assert (earlier, latest["change"], latest["compared_with"]) == (expected["rows"], "growing", "2024-05-02")
    if Path("k/segmenter").exists():
        assert [verdict.answer for verdict in regions.answers()] == ["yes", "yes", "no", "no"]
        assert open_review(masks="k/segmenter").masks.progress() == {"masks_left": 0}
        cli(*READERS["segmenter"])
        with rasterio.open(f"new/{SCENE}") as found:
            assert np.mean(found.read(1) == box(30, 30, 60, 60, 96)) > 0.97


def test_the_newest_version_of_each_format_has_a_fixture():
    unpack(RELEASES[-1])
    manifests = [json.loads(path.read_text()) for path in Path("k").glob("*/manifest.json")]
    assert storage.FORMATS.items() <= {(manifest["kind"], manifest["format"]) for manifest in manifests}


@pytest.mark.parametrize("kind", READERS)
def test_any_truncated_file_and_a_newer_version_are_refused(kind, cli):
    unpack(RELEASES[-1])
    manifest = Path("k", kind, "manifest.json")
    fields = json.loads(manifest.read_text())
    for path in [Path("k", kind, name) for name in fields["files"] if not name.startswith("masks/")] + [manifest]:
        whole = path.read_bytes()
        path.write_bytes(whole[: len(whole) // 2])
        assert str(path) in cli(*READERS[kind], status=1).err
        path.write_bytes(whole)
    manifest.write_text(json.dumps(fields | {"format": fields["format"] + 1}))
    before = contents("k")
    assert "Upgrade s2bt" in cli(*READERS[kind], status=1).err
    assert "Upgrade s2bt" in cli("index", SCENE, f"--out=k/{kind}", status=1).err
    assert contents("k") == before
    assert not list(Path().glob("new*"))


def test_an_index_refuses_another_encoder(cli, tiny):
    unpack(RELEASES[-1])
    assert "another encoder" in cli(*READERS["index"], f"--encoder={tiny}", status=1).err
    weights = Path("k/index/weights.safetensors")
    weights.write_bytes(weights.read_bytes()[:-8] + b"\1" * 8)
    assert "not those of the encoder" in cli("search", "--index=k/index", f"--image={SCENE}", status=1).err


class Trap:
    def __reduce__(self):
        return Path.touch, (Path("sprung"),)


@pytest.mark.parametrize("name", ["segments/000000.vectors.npy", "segments/000000.rows.npz", "search/space.npz"])
def test_someone_elses_index_runs_no_code(name, cli):
    unpack(RELEASES[-1])
    path, manifest = Path("k/index", name), Path("k/index/manifest.json")
    (np.save if name.endswith(".npy") else np.savez)(path, np.array([Trap()]))
    fields = json.loads(manifest.read_text())
    fields["files"][name] = path.stat().st_size
    manifest.write_text(json.dumps(fields))
    assert "damaged" in cli(*READERS["index"], status=1).err
    assert not Path("sprung").exists()
