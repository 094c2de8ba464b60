"""`image import`, `ls`, `rm` and `prune`."""

import gzip
import json
import shutil
import tarfile
from pathlib import Path

import pytest

from harness import only_as
from harness.image_store import files, image, images, names
from mocks.images import Image, Link, blob_path, docker_save, layout, small_root, tar

LAYERED = Image(
    [{"a": "1", "b": "1"}, {".wh.a": "", "c": "2"}, {"a": "1", "b": "1"}, {".wh.b": ""}],
    {"User": "nobody"},
)
OTHER = Image([{"other": "1"}])


def put(stockade, content, *name, file="in.tar"):
    content = content if isinstance(content, bytes) else tar(content)
    return stockade.cli("image", "import", stockade.write(file, content), *name)


@only_as("user")
def test_every_form_of_one_image_imports_to_the_same_id(stockade):
    for name, content in layout(LAYERED).items():
        stockade.write(f"folder/{name}", content)
    wrapped = {f"./top/{name}": content for name, content in layout(LAYERED).items()}

    results = [
        stockade.cli("image", "import", "folder"),
        put(stockade, layout(LAYERED, names=("1.2",)), file="layout.tar"),
        put(stockade, gzip.compress(tar(wrapped)), file="wrapped.tar.gz"),
        put(stockade, docker_save(LAYERED, "team/tool:1", "tool:latest")),
        stockade.host("sh", "-c", "cat in.tar | stockade image import - piped"),
    ]

    assert len({result.ok().stdout for result in results}) == 1
    assert names(stockade) == {"folder", "layout:1.2", "wrapped", "team/tool:1", "tool", "piped"}
    assert files(stockade, "tool") == {"a": "1", "c": "2"}
    assert image(stockade, "tool")["config"]["user"] == "nobody"


@only_as("user")
def test_an_archive_of_several_images_names_each(stockade):
    both = layout(LAYERED, OTHER, names=("a.test/one:1", "a.test/two:1"))
    assert "holds 2 images" in put(stockade, both, "name").stderr

    put(stockade, both).ok()

    assert files(stockade, "a.test/two:1") == {"other": "1"}
    assert len(images(stockade)) == 2


@only_as("user")
def test_an_archive_cannot_take_the_name_of_a_recipe_unasked(stockade):
    assert put(stockade, docker_save(OTHER, "base:latest")).status == 2
    assert images(stockade) == []
    put(stockade, docker_save(OTHER, "base:latest"), "base").ok()


@only_as("user")
@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (layout(OTHER) | {blob_path(OTHER.compressed[0]): LAYERED.compressed[0]}, "altered"),
        (layout(OTHER) | {blob_path(OTHER.config): LAYERED.config}, "altered"),
        (layout(OTHER) | {"index.json": layout(LAYERED)["index.json"]}, "lacks the file"),
        (docker_save(OTHER) | {"0/layer.tar": LAYERED.tars[0]}, "altered"),
        (docker_save(OTHER) | {"0/layer.tar": Link("/etc/passwd")}, "lacks the file"),
        (layout(Image([{"../outside": "x"}])), "out of the image's root"),
        (layout(Image([{"copy": Link("/etc/passwd", tarfile.LNKTYPE)}])), "hard link"),
        (tar({"file": "x" * 5000})[:2000], "ends in the middle"),
        (b"FROM base\n" * 100, "not a tar"),
        (b"", "no files"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_faulty_archive_changes_nothing(stockade, content, reason):
    put(stockade, {"file": "before"}, "tool").ok()

    result = put(stockade, content, "tool")

    assert (result.status, reason in result.stderr) == (2, True), result
    assert (len(images(stockade)), files(stockade, "tool")) == (1, {"file": "before"})
    assert list((stockade.state / "images/staging").iterdir()) == []


def test_a_link_in_a_layer_leads_nowhere_outside(stockade):
    outside = stockade.mkdir(stockade.folder / "outside")
    stockade.write(outside / "canary", "host")
    layers = [{"door": Link(str(outside))}, {"door/planted": "image", "door/.wh.canary": ""}]

    put(stockade, layout(Image(layers)), "tool").ok()
    # Starting a sandbox is what unpacks it. It has no program to run.
    assert stockade.run("--image=tool", "--", "true").status == 127

    assert files(stockade, "tool")[f"{outside.relative_to('/')}/planted"] == "image"
    assert [path.name for path in outside.iterdir()] == ["canary"]


@only_as("user")
def test_rm_and_prune(stockade):
    first = put(stockade, {"file": "1"}, "one").ok().stdout.strip()
    put(stockade, {"file": "1"}, "alias").ok()
    replaced = put(stockade, {"file": "2"}, "two").ok().stdout.strip()
    put(stockade, {"file": "3"}, "two").ok()
    listing = stockade.cli("image", "ls").ok().stdout
    assert [first[:12] in line for line in listing.splitlines()].count(True) == 2

    removal = stockade.cli("image", "rm", "--json", "missing", "alias")
    assert removal.status == 1
    assert [entry["result"] for entry in json.loads(removal.stdout)] == ["failed", "unnamed"]
    [pruned] = json.loads(stockade.cli("image", "prune", "--json").ok().stdout)
    assert (pruned["id"], pruned["result"]) == (replaced, "removed")
    assert names(stockade) == {"one", "two"}

    stockade.cli("image", "rm", first[:12]).ok()
    assert names(stockade) == {"two"}
    stockade.cli("image", "prune", "--all").ok()
    assert images(stockade) == []


def test_an_image_stays_while_in_use_then_goes_with_its_unpacked_copy(stockade):
    put(stockade, small_root(), "own").ok()
    shell = stockade.shell("--image=own")

    assert image(stockade, "own")["in_use"]
    result = stockade.cli("image", "rm", "own")
    assert (result.status, "is using it" in result.stderr) == (1, True), result
    assert "kept own" in stockade.cli("image", "prune", "--all").ok().stderr
    shell.do("cat /old/file").ok()
    shell.wait().ok()

    stockade.cli("image", "rm", "own").ok()
    left = {path.name for path in (stockade.state / "images").rglob("*")}
    assert left == {"index.json", "sha256", "staging"}


@only_as("root")
def test_a_store_of_version_1_opens(stockade):
    shutil.copytree(Path(__file__).parent / "fixtures/images-v1", stockade.state / "images")
    stockade.state.chmod(0o700)

    [stored] = images(stockade)

    assert (stored["names"], stored["pinned_by"]) == (["team/tool:1"], ["snapshot kept"])
    assert stored["config"]["env"] == [["GREETING", "hello"]]
    # Building on it reads the archive, and the same content must still give the same id.
    stockade.write("Dockerfile", "FROM team/tool:1")
    assert stockade.cli("image", "build", "same", ".").ok().stdout.strip() == stored["id"]
    assert files(stockade, "same") == {"etc/greeting": "hello\n", "link": "-> etc/greeting"}
