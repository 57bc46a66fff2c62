"""A bundle that is written by hand, so that each paragraph and its attention can be foretold."""

import numpy as np
import onnx
from onnx import numpy_helper

from paracap.core.files import file_digest
from paracap.core.settings.schema import DecodeSettings
from paracap.inference.manifest import OnnxInfo, Preprocessing, write_manifest
from paracap.text.placeholders import FieldVocabulary
from paracap.text.vocabulary import END, START, Vocabulary

HALVES = [[0, 0, 0.5, 1], [0.5, 0, 1, 1]]
GRAPHS = {
    "encoder.onnx": """(float[N,3,8,8] pixels) => (float[N,R,3] vectors, float[N,R,4] boxes, bool[N,R] mask)
        <int64[2] sides = {2, 3}, int64[1] one = {1}, int64[1] two = {2}> {
        colour = ReduceMean<keepdims = 0>(pixels, sides)
        region = Unsqueeze(colour, one)
        vectors = Mul(region, copies)
        light = ReduceMax(vectors, two)
        nothing = Sub(light, light)
        boxes = Add(nothing, corners)
        flat = Squeeze(light, two)
        mask = Equal(flat, flat) }""",
    "start.onnx": """(float[N,R,3] vectors, float[N,R,4] boxes, bool[N,R] mask)
        => (float[N,3] "memory.c", bool[N,R] "state.s")
        <int64[1] one = {1}> {
        "memory.c" = ReduceMean<keepdims = 0>(vectors, one)
        "state.s" = Identity(mask) }""",
    "step.onnx": """(int64[N] token, int64[N] rows, float[N,3] "memory.c", bool[M,R] "state.s")
        => (float[N,V] logits, float[N,R] attention, bool[N,R] "next.state.s") {
        by_word = Gather(follows, token)
        by_photo = MatMul("memory.c", colours)
        logits = Add(by_word, by_photo)
        attention = Gather(looks, token)
        "next.state.s" = Gather("state.s", rows) }""",
    "select.onnx": """(int64[N] rows, float[M,3] "memory.c") => (float[N,3] "next.memory.c") {
        "next.memory.c" = Gather("memory.c", rows) }""",
}


def write_bundle(folder, noun, boxes=HALVES, green="green", encoder_name="colours", fields=(), photos=1, **decode):
    """It writes "A red NOUN." of a red photo, so an answer shows whose photo it is and which model wrote it.

    It looks at the first of `boxes` for the colour, and at the last for the other words. The colour is the strongest in
    all of an item's photos, and the last of `fields` takes the noun's place where an item has it.
    """
    vocabulary = Vocabulary(["a", "red", green, "blue", noun, "."])
    a, *hues, thing, stop = range(len(vocabulary) - 6, len(vocabulary))
    if fields:
        vocabulary = FieldVocabulary(vocabulary, dict.fromkeys(fields, False))
    vocabulary.save(folder / "vocabulary.json")
    size = len(vocabulary)
    follows, colours = np.zeros((size, size)), np.zeros((3, size))
    follows[START, a] = follows[a, hues] = follows[hues, thing] = follows[thing, stop] = follows[stop, END] = 40
    follows[stop, a] = 30
    if fields:
        follows[hues, size - 1] = follows[size - 1, stop] = 50
    colours[range(3), hues] = 10
    looks = np.eye(len(boxes))[[0 if token == a else -1 for token in range(size)]]
    tables = {
        "encoder.onnx": {"copies": np.ones((len(boxes), 1)), "corners": boxes},
        "step.onnx": {"follows": follows, "colours": colours, "looks": looks},
    }
    for name, text in GRAPHS.items():
        model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["" : 18]> tiny {text}')
        for key, table in tables.get(name, {}).items():
            model.graph.initializer.append(numpy_helper.from_array(np.float32(table), key))
        onnx.save(model, folder / name)
    preprocessing = Preprocessing(size=8, mean=(0.0,) * 3, std=(1.0,) * 3)
    digest = file_digest(folder / "encoder.onnx")
    encoder = OnnxInfo(name=encoder_name, revision=None, preprocessing=preprocessing, graph_digest=digest)
    settings = DecodeSettings(beam=1, repeat_penalty=0.0, max_tokens=30, **decode)
    write_manifest(folder, "fc", encoder, settings, fields, photos)
    return folder
