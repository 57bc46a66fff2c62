"""Folders as people have them: which photo a row means, which files count, and where the splits come from."""

import pytest

from paracap.core.errors import ParacapError
from paracap.data.markup import plain_text


def table(*images, header="image"):
    return f"{header},caption\n" + "".join(f"{image},Text {at}.\n" for at, image in enumerate(images))


def problems(source):
    return [record.problem for record in source.records]


def test_a_text_beside_each_photo(folder):
    texts = {"a.txt": "One.\nTwo.\n", "in/b.png.txt": "Three.", "train.txt": "A train.", "gone.txt": "Lost."}
    litter = {"._a.txt": b"\0\5", "__MACOSX/a.txt": b"\0\5", "a.json": "{", "README.txt": "café".encode("cp1252")}
    folder.add(texts | litter, photos=["a.jpg", "in/b.png", "train.jpg", "new.jpg", "._a.jpg", "__MACOSX/a.jpg"])
    assert folder.records() == [("a.jpg", "One.\nTwo."), ("in/b.png", "Three."), ("train.jpg", "A train.")]
    source = folder.read()
    assert ([issue.origin for issue in source.skipped], source.unnamed) == (
        ["a.json", "README.txt", "gone.txt"],
        ["new.jpg"],
    )


def test_texts_in_a_folder_of_their_own(folder):
    assert folder.add({"texts/a.txt": "One."}, photos=["images/a.jpg"]).records() == [("a.jpg", "One.")]


def test_a_table_outranks_a_file_named_after_the_photo(folder):
    folder.add({"t.csv": table("a.jpg"), "labels/a.txt": "0 0.5 0.5 1 1"}, photos=["images/a.jpg"])
    assert folder.records() == [("a.jpg", "Text 0.")]


def test_several_subfolders_each_keep_to_their_own_photos(folder):
    files = {"may/t.csv": table("1.jpg", "2.jpg"), "june/t.json": {"1.jpg": "June."}, "july/1.txt": "July."}
    others = {"kinds.csv": "id,description\nk7,Shoes\n", "prices.csv": "sku,price\n1,9\n"}
    source = folder.add(files | others, photos=["may/1.jpg", "june/images/1.jpg", "june/2.jpg", "july/1.jpg"]).read()
    assert [(record.image, record.text, record.problem) for record in source.records] == [
        ("june/images/1.jpg", "June.", None),
        ("may/1.jpg", "Text 0.", None),
        ("may/2.jpg", "Text 1.", "is missing"),
        ("july/1.jpg", "July.", None),
    ]
    assert [issue.origin for issue in source.skipped] == ["kinds.csv", "prices.csv"]


@pytest.mark.parametrize(
    "files",
    [
        {f"{split}/metadata.csv": table("1.jpg", header="file_name") for split in ("train", "validation")},
        {"train-00000-of-00001.csv": table("1.jpg"), "val2017.csv": table("1.jpg")},
        {"metadata.csv": table("train/1.jpg", "validation/1.jpg")},
        {"train/1.txt": "One.", "validation/1.txt": "Two."},
        {"t.csv": "image,caption,split\n1.jpg,One.,train\n1.jpg,Two.,valid\n"},
    ],
)
def test_split_folders(folder, files):
    folder.add(files, photos=["train/1.jpg", "validation/1.jpg"])
    assert folder.records("image", "split") == [("train/1.jpg", "train"), ("validation/1.jpg", "val")]


def test_one_name_alone_is_no_split(folder):
    folder.add({"test.csv": table("train/1.jpg", "bus/1.jpg")}, photos=["train/1.jpg", "bus/1.jpg"])
    assert folder.records("split") == [(None,), (None,)]


@pytest.mark.parametrize("data", [".", "captions.txt"])
def test_split_lists(folder, data):
    photos = ["a.jpg", "b.jpg", "c.jpg", "d.jpg"]
    lists = {"Flickr_8k.trainImages.txt": "a.jpg\r\nd.jpg\r\n", "Flickr_8k.devImages.txt": "b\nd\n"}
    source = folder.add({"captions.txt": table(*photos)} | lists, [f"Dataset/{name}" for name in photos]).read(data)
    assert [record.split for record in source.records[:3]] == ["train", "val", None]
    assert problems(source)[3] == "is listed in both Flickr_8k.devImages.txt and Flickr_8k.trainImages.txt"


def test_flickr8k_as_it_is_published(folder):
    files = {
        "Flickr8k.token.txt": "a.jpg#0\tDogs run .\n",
        "Flickr8k.lemma.token.txt": "a.jpg#0\tDog run .\n",
        "ExpertAnnotations.txt": "a.jpg\ta.jpg#0\t1\t1\t2\n",
        "labels.txt": "a.jpg\tdog\n",
        "Flickr_8k.testImages.txt": "a.jpg\n",
    }
    folder.add({f"Flickr8k_text/{name}": content for name, content in files.items()}, ["Flicker8k_Dataset/a.jpg"])
    assert folder.records("image", "text", "split") == [("a.jpg", "Dogs run .", "test")]


@pytest.mark.parametrize(
    ("names", "photos", "problem"),
    [
        (["1.jpg"], ["cats/1.jpg", "dogs/1.jpg"], "any of 2 files, such as cats/1.jpg and dogs/1.jpg"),
        (["1"], ["cats/1.jpg", "dogs/1.jpg"], "any of 2 files, such as cats/1.jpg and dogs/1.jpg"),
        (["dogs/1.jpg"], ["cats/1.jpg"], "is missing"),
        (["1.jpg"], ["1.png"], "is missing"),
        (["x" * 5000 + ".jpg"], ["1.jpg"], "is missing"),
        (["C:\\cats\\1.jpg", "C:\\dogs\\1.jpg"], ["1.jpg"], "has the name of a photo in another folder"),
        (["https://shop.invalid/2.jpg"], ["1.jpg"], "is a URL, which is fetched only with"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_photo_is_never_guessed(folder, names, photos, problem):
    found = problems(folder.add({"t.csv": table(*names)}, photos).read())
    assert [problem in text for text in found] == [True] * len(names)


def test_a_missing_photo_is_not_replaced_by_a_namesake_from_elsewhere(folder):
    names = [f"{number}.png" for number in range(20)]
    photos = [*(f"images/{name}" for name in names[1:]), *(f"masks/{name}" for name in names), "late/x.png"]
    found = problems(folder.add({"t.csv": table(*names, "x.png")}, photos).read())
    assert found == ["is not with the other photos; if it is masks/0.png, write that"] + [None] * 20


def test_accents_in_a_name_match_however_they_are_stored(folder):
    assert folder.add({"t.csv": table("café.jpg")}, ["cafe\u0301.jpg"]).records("image") == [("cafe\u0301.jpg",)]


def test_a_path_leaves_the_photo_folder_only_if_allowed(folder):
    secret = folder.path / "private" / "a.jpg"
    names = ["../private/a.jpg", "..\\private\\a.jpg", "in/../../private/a.jpg", secret]
    folder.add({"shop/t.csv": table(*names)}, photos=["private/a.jpg", "shop/a.jpg"])
    assert ["lies outside the photo folder" in problem for problem in problems(folder.read("shop"))] == [True] * 4
    assert folder.records("image", data="shop", allow_outside=True) == [(str(secret),)] * 4


def test_a_path_may_climb_within_the_data(folder):
    folder.add({"meta/t.csv": table("../photos/a.jpg", folder.path / "photos/a.jpg")}, photos=["photos/a.jpg"])
    assert folder.records("image") == folder.records("image", data="meta/t.csv", images="photos") == [("a.jpg",)] * 2


def test_linked_folders_are_followed_but_not_in_circles(folder):
    folder.add({"set/t.csv": table("a.jpg")}, photos=["disk/a.jpg"])
    (folder.path / "set/images").symlink_to("../disk")
    (folder.path / "set/again").symlink_to(".")
    assert folder.records(data="set") == [("a.jpg", "Text 0.")]


@pytest.mark.parametrize("target", ["../private/a.txt", ".secret", "hop.txt"])
@pytest.mark.parametrize("link", ["a.txt", "t.csv"])
def test_a_linked_text_leaves_the_data_only_if_allowed(folder, link, target):
    secret = "Secret." if link == "a.txt" else "image,caption\na.jpg,Secret.\n"
    folder.add({"private/a.txt": secret, "set/.secret": secret}, photos=["set/a.jpg", "set/b.jpg"])
    (folder.path / "set" / link).symlink_to(target)
    (folder.path / "set/hop.txt").symlink_to("../private/a.txt")
    with pytest.raises(ParacapError, match="allow_outside"):
        folder.read("set")
    assert folder.add({"set/b.txt": "Ours."}).records(data="set") == [("b.jpg", "Ours.")]
    assert link in [issue.origin for issue in folder.read("set").skipped]
    assert ("a.jpg", "Secret.") in folder.records(data="set", allow_outside=True)


def test_a_text_may_link_to_another_in_the_data_or_lie_in_a_linked_folder(folder):
    folder.add({"disk/a.txt": "Shared."}, photos=["disk/a.jpg", "set/b.jpg"])
    (folder.path / "set/more").symlink_to("../disk")
    (folder.path / "set/b.txt").symlink_to("more/a.txt")
    assert folder.records(data="set") == [("b.jpg", "Shared."), ("more/a.jpg", "Shared.")]


def test_folders_nested_past_the_limit_are_refused(folder):
    with pytest.raises(ParacapError, match="more than 50 folders deep"):
        folder.add({"d/" * 51 + "t.csv": table()}).read()


def test_an_id_matches_a_stem_and_a_products_views_share_its_text(folder):
    rows = [("Object Number", "Description"), (17, "Jug."), ("1970.12", "Cup."), ("A", "Hat."), ("A-1", "Cap.")]
    photos = ["00017.jpg", "1970.12.tif", "A-1.jpg", "A_2.jpg", "A_back.png", "AB.jpg"]
    assert folder.add({"t.json": {"columns": rows[0], "data": rows[1:]}}, photos).records("image", "text", "group") == [
        ("00017.jpg", "Jug.", None),
        ("1970.12.tif", "Cup.", None),
        ("A_2.jpg", "Hat.", "A"),
        ("A_back.png", "Hat.", "A"),
        ("A-1.jpg", "Cap.", None),
    ]


def test_an_id_may_name_a_folder_of_photos(folder):
    folder.add({"t.csv": table(1, 2, header="SKU")}, photos=["1/1.jpg", "1/2.jpg", "2/1.jpg"])
    assert folder.records() == [("1/1.jpg", "Text 0."), ("1/2.jpg", "Text 0."), ("2/1.jpg", "Text 1.")]


def test_a_rows_number_is_not_taken_for_its_photo(folder):
    assert problems(folder.add({"t.csv": "id,image,text\n1,gone.jpg,A.\n"}, ["1.jpg"]).read()) == ["is missing"]


@pytest.mark.parametrize(
    "content",
    [
        "Handle,Body (HTML),Image Src,Image Alt Text\nhat,<p>A hat.</p>,https://shop.invalid/a.jpg?v=1,Front\n"
        "hat,,,\nhat,,https://shop.invalid/b.jpg?v=1,Back\n",
        "SKU,Short description,Description,Images\n"
        'hat,Hat,A hat.,"https://shop.invalid/w_1,h_1/a.jpg, https://shop.invalid/b.jpg"\n',
        "sku,description,image\nhat,A hat.,a.jpg|b.jpg\n",
        "sku,description,Image 1,Image 2,Image 3\nhat,A hat.,a.jpg,b.jpg,\n",
        "product,description,image\nhat,A hat.,a.jpg\nhat,A hat.,a.jpg\nhat,,b.jpg\n",
    ],
)
def test_a_shops_export(folder, content):
    folder.add({"products.csv": content}, photos=["a.jpg", "b.jpg"])
    assert folder.records("image", "text", "group") == [("a.jpg", "A hat.", "hat"), ("b.jpg", "A hat.", "hat")]


def test_a_kind_of_product_shares_no_text(folder):
    folder.add(
        {"t.csv": "product,image,text\nhat,a.jpg,Red.\nhat,b.jpg,Blue.\nhat,c.jpg,\n"}, ["a.jpg", "b.jpg", "c.jpg"]
    )
    assert folder.records("text", "group") == [("Red.", None), ("Blue.", None), ("", None)]


@pytest.mark.parametrize(
    ("marked_up", "plain"),
    [
        ("<p>Soft&nbsp;<b>wool</b>len.</p><ul><li>Red<li>Blue</ul>", "Soft woollen.\nRed\nBlue"),
        ('<STYLE>p {}</STYLE><!-- note --><a href="x">One</a><br/>two<script>x<y</script>', "One\ntwo"),
        ("&lt;p&gt;Salt &amp;amp; pepper&lt;/p&gt;", "Salt & pepper"),
        ("Caf&eacute; &#8211; open", "Café – open"),
        ("<p>&nbsp;</p>", ""),
        ("Oak.\\n\\nOiled.\\r\\nnear black\\n", "Oak.\n\nOiled.\nnear black"),
        ("<ul>\r\\n\\t<li>Oak</li>\\n</ul>", "Oak"),
        ("Care:\\nWash cold.", "Care:\nWash cold."),
    ],
)
def test_html_becomes_plain_text(marked_up, plain):
    assert plain_text(marked_up) == plain


@pytest.mark.parametrize("text", ["3 < 5 > 4", "a <b and c> d", "<unknown> <3", "R&D&copy &notes; AT&T;", "*a* [b](c)"])
def test_other_text_stays_as_it_is(text):
    assert plain_text(text) == text


@pytest.mark.parametrize("text", [r"Saved in C:\new\notes today", r"On \\nas\new", r"It prints \\n", r"left\right"])
def test_other_backslashes_stay(text):
    assert plain_text(text) == text
