import base64
import io
import pickle

import numpy as np
import pytest

from paracap.core.errors import ParacapError
from paracap.inference.imported import find_feature_files, list_entries, read_features

VECTORS = np.arange(15, dtype=np.float32).reshape(3, 5)
PIXELS = np.array([[0, 0, 200, 100], [50, 25, 100, 50], [20, 10, 201, 90]], dtype=np.float32)
SHARES = [[0, 0, 1, 1], [0.25, 0.25, 0.5, 0.5], [0.1, 0.1, 1, 0.9]]
B, V = (base64.b64encode(array.tobytes()).decode() for array in (PIXELS, VECTORS))
ROW = f"7\t200\t100\t3\t{B}\t{V}"
SIZE = {"image_w": 200, "image_h": 100}


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.touch, ()


def read_tsv(folder, text):
    (folder / "a.tsv").write_bytes(text if isinstance(text, bytes) else text.encode())
    return [(row.id, read_features(row)) for row in list_entries(folder / "a.tsv")]


def npz(**arrays):
    content = io.BytesIO()
    np.savez_compressed(content, **arrays)
    return content.getvalue()


@pytest.mark.parametrize(
    "text",
    [
        ROW,
        f"\ufeff{ROW}\r\n\r\n\t\t\r\n",
        f"{ROW}\tclasses\n",
        f"{ROW}\t\t\t\t\n",
        f"7\t200\t100\t3\tb'{B}'\tb'{V}'\n",
        f'"7"\t200.0\t 100 \t3\t"{B}"\t"{V}"\n',
        f"7\t100\t200\tAAAA\tAAAA\tAAAA\tAAAA\t3\t{B}\t{V}\n",
        f"features\timage_h\tImage_ID\timage_w\tboxes\tnum_boxes\n{V}\t100\t7\t200\t{B}\t3\n",
    ],
    ids=["plain", "windows", "extra-cell", "empty-cells", "python-3", "quoted", "lxmert", "header"],
)
def test_a_tsv_is_read_however_it_was_written(tmp_path, text):
    ((name, features),) = read_tsv(tmp_path, text)
    assert name == "7"
    np.testing.assert_array_equal(features.vectors, VECTORS)
    np.testing.assert_allclose(features.boxes, SHARES)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "has no rows"),
        (ROW.replace("\t", ","), "line 1, is not UTF-8 text with tabs"),
        (ROW.encode("utf-16"), "line 1, is not UTF-8 text with tabs"),
        (f"{ROW}\n8\t200", "line 2 of .* has 2 of the 6 cells"),
        (ROW[:-3], "features are cut short"),
        (ROW.replace("\t3\t", "\t2\t"), "num_boxes = 2 rows"),
        (ROW.replace("\t3\t", "\tnan\t"), "num_boxes = nan rows"),
        (ROW.replace("200", "wide"), "image_w is 'wide'"),
        (ROW.replace("200\t100", "100\t200"), "outside a photo 100 wide and 200 high"),
    ],
)
def test_a_bad_tsv_says_where_and_why(tmp_path, text, message):
    with pytest.raises(ParacapError, match=message):
        read_tsv(tmp_path, text)


@pytest.mark.parametrize(
    ("arrays", "boxes"),
    [
        ({"feat": VECTORS}, None),
        ({"x": VECTORS, "bbox": PIXELS, **SIZE}, SHARES),
        ({"x": VECTORS.T, "bbox": PIXELS, **SIZE}, SHARES),
        ({"features": VECTORS.astype(np.float64), "boxes": SHARES}, SHARES),
    ],
)
def test_an_npz_is_read_under_each_extractors_names(arrays, boxes):
    features = read_features(npz(**arrays))
    np.testing.assert_array_equal(features.vectors, VECTORS)
    assert features.boxes is None if boxes is None else np.allclose(features.boxes, boxes)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (npz(feat=VECTORS)[:-30], "not a whole npz file"),
        (npz(other=VECTORS), "no array named features or feat or x"),
        (npz(feat=np.zeros((14, 14, 5))), r"shape \(14, 14, 5\)"),
        (npz(feat=np.zeros((0, 5))), r"shape \(0, 5\)"),
        (npz(feat=[["a"]]), "does not hold numbers"),
        (npz(feat=VECTORS * np.nan), "NaN"),
        (npz(feat=VECTORS * 1e5), "beyond 65,504"),
        (npz(x=VECTORS, bbox=PIXELS), "in pixels, and no image_w"),
        (npz(x=VECTORS, bbox=PIXELS[:2], **SIZE), r"boxes have the shape \(2, 4\)"),
        (npz(x=VECTORS, bbox=[[50, 50, 10, 10]] * 3, **SIZE), "not left, top, right and bottom"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_npz_says_why(content, message):
    with pytest.raises(ParacapError, match=message):
        read_features(content)


def test_nothing_is_unpickled(tmp_path):
    trap = Trap(tmp_path / "sprung")
    np.testing.assert_array_equal(read_features(npz(x=VECTORS, info=trap)).vectors, VECTORS)
    for content in (npz(x=trap), pickle.dumps(trap), pickle.dumps(trap) + npz(x=trap)):
        with pytest.raises(ParacapError, match="cannot be read"):
            read_features(content)
    assert not trap.path.exists()


def test_a_folder_gives_its_feature_files_in_order(tmp_path):
    for name in ("b/2.NPZ", "a.tsv.1", "a.tsv.0", "._a.tsv", "notes.txt", "__MACOSX/3.npz"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    assert [file.name for file in find_feature_files(tmp_path)] == ["a.tsv.0", "a.tsv.1", "2.NPZ"]
