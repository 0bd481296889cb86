"""Mutated input gives a result or an InputError, and never another exception.

FLOWVAX_FUZZ=100 multiplies the number of mutations by 100. Each mutation is printed, so that the
output of a failed test ends with its input.
"""

import copy
import json
import os
import random
from contextlib import suppress

import numpy as np
import polars as pl
import pytest

import flowvax
from flowvax import model_file
from flowvax.sources.live.decoding import TextStreamDecoder
from flowvax.sources.netflow.decoder import NetflowDecoder
from flowvax.sources.rules import Rules
from tests.factories import (
    make_flows,
    make_table,
    make_ugr_log,
    make_zeek_log,
    make_zeek_table,
    write_file,
)
from tests.sources.log_factories import (
    DATA_SET,
    FLOW_FIELDS,
    MILLISECOND_TIME_FIELDS,
    SAMPLE_LOGS,
    TEMPLATE_SET,
    pack_flow_set,
    pack_ipfix_message,
    pack_options_template,
    pack_template,
    pack_v5_datagram,
    pack_v9_datagram,
)

SCALE = int(os.environ.get("FLOWVAX_FUZZ", "1"))
FLOWS = make_flows({"state": "SF"}, {"state": "S0", "at": 5}).with_columns(label=pl.lit("benign"))
ZEEK_FLOWS = FLOWS.with_columns(family=pl.lit("-"))
VALID_FILES = {
    **SAMPLE_LOGS,
    "zeek": make_zeek_log(ZEEK_FLOWS),
    "zeek json stream": (
        '{"_path":"dns","ts":1,"id":{"orig_h":"::1"}}\n'
        + make_zeek_table(ZEEK_FLOWS).with_columns(_path=pl.lit("conn")).write_ndjson()
    ),
    "flows": FLOWS.write_csv(),
    "flows as json": FLOWS.write_json(),
    "table": "A title\n" + make_table(4).write_csv(separator=";", decimal_comma=True),
    "ugr16": make_ugr_log(3),
    "arff": "@relation r\n@attribute 'x' real\n@attribute class {a,b}\n@data\n1,'a'\n?,b\n",
}
VALID_DATAGRAMS = {
    "v5": pack_v5_datagram(2),
    "v9": pack_v9_datagram(
        pack_template(FLOW_FIELDS + MILLISECOND_TIME_FIELDS, version=9), DATA_SET
    ),
    "ipfix": pack_ipfix_message(
        pack_options_template([(48, 2), (50, 4), (160, 8)]),
        pack_flow_set(300, bytes(range(14))),
        TEMPLATE_SET,
        DATA_SET,
        # The first field has a variable length.
        pack_template([(82, 0xFFFF), (27, 16), (28, 16), (1, 4), (22, 4), (21, 4)], 257),
        pack_flow_set(257, b"\1x" + bytes(44)),
    ),
}
INSERTED_TOKENS = [
    *(bytes([code]) for code in b"\n\r\t ,;|\"'#-.:{}[]\\09e\0\xff"),
    *(b"1e999", b"-1", b"nan", b"99999999999999999999", b"null", b"\xff\xff", b"\\ud800", b"^a$"),
    *(b"#fields\t", b"#separator \\x0a\n", b"9999-12-31", b"*", b"label"),
]
UNEXPECTED_JSON_VALUES = [
    None,
    -1,
    0,
    2**31,
    10**30,
    1e308,
    0.5,
    "",
    "x",
    "1 +",
    [],
    [[]],
    {},
    True,
]
UNEXPECTED_ARRAY_VALUES = [-1, 0, 1, 200, 2**31 - 1, -(2**31)]


def mutate_bytes(data, rng):
    """Replace a few short ranges of `data` with nothing, a token, another range or noise."""
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 2, 4])):
        offset = rng.randrange(len(data) + 1)
        source_offset = rng.randrange(len(data) + 1)
        length = rng.choice([0, 1, 1, 2, 8, 40])
        replacements = [
            b"",
            rng.choice(INSERTED_TOKENS),
            rng.choice(INSERTED_TOKENS),
            data[source_offset : source_offset + length],
            rng.randbytes(min(length, 2)),
        ]
        data[offset : offset + length] = rng.choice(replacements)
    return bytes(data)


def generate_mutations(content, count):
    rng = random.Random(0)
    data = content.encode() if isinstance(content, str) else content
    for _ in range(count * SCALE):
        mutation = mutate_bytes(data, rng)
        print(mutation)
        yield mutation


def iterate_json_slots(value):
    """Yield the container and the key of every value that is nested in `value`."""
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from iterate_json_slots(value[key])


def mutate_manifest(manifest, rng):
    manifest = copy.deepcopy(manifest)
    section = rng.choice(list(manifest))
    container, key = rng.choice([(manifest, section), *iterate_json_slots(manifest[section])])
    container[key] = rng.choice(UNEXPECTED_JSON_VALUES)
    print(section, key, json.dumps(container[key]))
    return manifest


def mutate_arrays(arrays, rng):
    name = rng.choice(sorted(arrays))
    array = arrays[name].copy()
    if array.size and rng.random() < 0.7:
        value = np.array(rng.choice(UNEXPECTED_ARRAY_VALUES))
        array.flat[rng.randrange(array.size)] = value.astype(array.dtype)
    else:
        array = rng.choice([array[:0], array[1:], array[None], array.astype(np.int16)])
    print(name, array.shape, array.dtype)
    return arrays | {name: array}


@pytest.mark.parametrize("name", VALID_FILES)
def test_mutated_file_is_read_or_refused(name, tmp_path):
    for mutation in generate_mutations(VALID_FILES[name], 6):
        with suppress(flowvax.InputError):
            flows = flowvax.read(write_file(tmp_path, mutation))
            list(flows.export() if flows.profile.canonical else flows.batches())


@pytest.mark.parametrize("name", ["zeek", "zeek json stream", "table"])
def test_mutated_stream_is_decoded_or_refused(name):
    for mutation in generate_mutations(VALID_FILES[name], 6):
        decoder = TextStreamDecoder("pipe")
        with suppress(flowvax.InputError):
            for offset in range(0, len(mutation), 100):
                decoder.feed(mutation[offset : offset + 100])
            decoder.flush(is_complete=True)


def test_mutated_rule_is_applied_or_refused(tmp_path):
    text = "scan src=10.0.0.0/8,::1-::9 port=1-9 protocol=tcp from=2025-03-03 12:00 to=2025-03-04"
    for mutation in generate_mutations(text, 100):
        with suppress(flowvax.InputError):
            assert len(Rules.load(write_file(tmp_path, mutation)).match_flows(FLOWS)) == 2


@pytest.mark.parametrize("version", VALID_DATAGRAMS)
def test_mutated_datagrams_do_not_stop_the_decoder(version):
    decoder = NetflowDecoder()
    for seconds, mutation in enumerate(generate_mutations(VALID_DATAGRAMS[version], 100)):
        decoder.decode_datagram(mutation, "router", seconds)
    assert len(flowvax.read(decoder.take_records())) > 10


@pytest.mark.parametrize("model_fixture", ["table_model", "log_model"])
def test_mutated_model_with_a_valid_checksum_scores_or_is_refused(model_fixture, request, tmp_path):
    path = tmp_path / "model"
    request.getfixturevalue(model_fixture).save(path)
    manifest, arrays = model_file.read_file(path, "model")
    rows = make_table(5) if model_fixture == "table_model" else FLOWS
    rng = random.Random(0)
    for _ in range(12 * SCALE):
        if rng.random() < 0.5:
            model_file.write_file(path, "model", mutate_manifest(manifest, rng), arrays)
        else:
            model_file.write_file(path, "model", manifest, mutate_arrays(arrays, rng))
        with suppress(flowvax.InputError):
            assert flowvax.load(path).score(rows).height == rows.height
