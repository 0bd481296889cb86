"""Users' format definitions, the drafts of them, and the refusal of unknown formats."""

import polars as pl
import pytest

import flowvax
from flowvax.schema.formats import KNOWN_FORMATS
from flowvax.schema.formats.defined_format import DefinedFormat
from tests.cli.runner import run_command
from tests.factories import FAST_TRAINING_OPTIONS, NOON, write_file
from tests.sources.export_factories import format_csv, format_json_lines, nest_keys
from tests.sources.log_factories import CLIENT_IP, SERVER_IP, START_SECONDS, make_eve_line

FIREWALL_RECORD = {
    "opened": "2025-03-03 12:00:00",
    "elapsed_ms": 2000,
    "client": CLIENT_IP,
    "client port": 40000,
    "server": SERVER_IP,
    "server port": 80,
    "transport": "tcp",
    "sent_packets": 6,
    "sent_bytes": 1491,
    "received_packets": 4,
    "received_bytes": 949,
}
FIREWALL_DEFINITION = """
name = "firewall"
[flow]
start = "opened"
duration = "elapsed_ms"
src_ip = "client"
src_port = "client port"
dst_ip = "server"
dst_port = "server port"
protocol = "transport"
src_packets = "sent_packets"
dst_packets = "received_packets"
src_bytes = "sent_bytes"
dst_bytes = "received_bytes"
[columns]
elapsed_ms = "milliseconds"
"""
EXPECTED_FLOW = (NOON, 2, CLIENT_IP, 40000, SERVER_IP, 80, 6, 6, 4, 1491, 949)
_ONE_WAY_NAMES = ("from_host", "to_host", "spt", "dpt", "frames", "octets")
UNKNOWN_LOGS = {
    "csv": format_csv(FIREWALL_RECORD),
    "destination first": format_csv(dict(reversed(FIREWALL_RECORD.items()))),
    "nested json": format_json_lines({"session": FIREWALL_RECORD, "logged": {"by": "edge"}}),
    "ports in addresses": format_json_lines(
        nest_keys(
            {"t0": START_SECONDS * 1000, "t_end": (START_SECONDS + 2) * 1000, "proto": 6}
            | {"orig.peer": f"{CLIENT_IP}:40000", "orig.pkts": 6, "orig.octets": 1491}
            | {"reply.peer": f"{SERVER_IP}:80", "reply.pkts": 4, "reply.octets": 949}
        )
    ),
    "date beside the time": format_csv(
        {"date": "2025-03-03", "time": "12:00:00", "duration": 2, "proto": "tcp"}
        | {"src": CLIENT_IP, "sourceTransportPort": 40000, "dest": SERVER_IP, "dest_port": 80}
        | {"pkts_in": 4, "pkts_out": 6, "bytes_in": 949, "bytes_out": 1491}
    ),
    "one-way records": format_csv(
        *(
            {"when": START_SECONDS, "duration": 2, "protocol": 6, "exporter": "10.0.0.254"}
            | dict(zip(_ONE_WAY_NAMES, values, strict=True))
            for values in (
                (CLIENT_IP, SERVER_IP, 40000, 80, 6, 1491),
                (SERVER_IP, CLIENT_IP, 80, 40000, 4, 949),
            )
        )
    ),
}


def export_with_definition(directory, log, definition, **options):
    definition_path = write_file(directory, definition, "my.toml")
    flows = flowvax.read(write_file(directory, log), format=definition_path, **options)
    return pl.concat(flows.export())


def get_flow_values(flows):
    return flows[:, : len(EXPECTED_FLOW)].rows()


def make_firewall_log(row_count):
    return format_csv(
        *(
            FIREWALL_RECORD | {"sent_bytes": 1000 + index * 37 % 400, "client port": 2000 + index}
            for index in range(row_count)
        )
    )


@pytest.mark.parametrize(
    "log_format",
    [each for each in KNOWN_FORMATS if isinstance(each, DefinedFormat)],
    ids=lambda log_format: log_format.name,
)
def test_builtin_definition_computes_each_of_its_keys(log_format):
    log_format.check_formulas()
    expressions = log_format.select_flow_expressions(log_format.profile.column_names)
    assert len(expressions) >= min(len(log_format.definition.flow), 5)


def test_definition_maps_an_unknown_log(tmp_path):
    flows = export_with_definition(tmp_path, UNKNOWN_LOGS["csv"], FIREWALL_DEFINITION)
    assert get_flow_values(flows) == [EXPECTED_FLOW]
    assert flows["origin"].item() == "firewall"


@pytest.mark.parametrize("name", UNKNOWN_LOGS)
def test_draft_reads_the_log_as_it_is_printed(name, tmp_path):
    draft = run_command(f"inspect {write_file(tmp_path, UNKNOWN_LOGS[name])} --print-format").out
    flows = export_with_definition(tmp_path, UNKNOWN_LOGS[name], draft)
    assert get_flow_values(flows) == [EXPECTED_FLOW]


@pytest.mark.parametrize("name", UNKNOWN_LOGS)
def test_unknown_log_is_not_taken_for_a_known_format(name, tmp_path):
    assert flowvax.read(write_file(tmp_path, UNKNOWN_LOGS[name])).format in ("table", "flows")


def test_draft_escapes_column_names(tmp_path):
    log = format_json_lines({'a"\x1b[2J\\': CLIENT_IP, "b]\n": SERVER_IP, "port": 80})
    draft = flowvax.read(write_file(tmp_path, log)).draft_format()
    assert "\x1b" not in draft
    assert export_with_definition(tmp_path, log, draft)["dst_ip"].item() == SERVER_IP


def test_inspect_shows_the_draft_of_an_unknown_log(tmp_path):
    result = run_command(f"inspect {write_file(tmp_path, UNKNOWN_LOGS['csv'])}")
    assert 'src_ip = "client"' in result.out


@pytest.mark.parametrize("command", ["flows", "hunt", "detect {model}"])
def test_unknown_log_is_refused_with_its_columns(command, tmp_path, log_model):
    log_model.save(tmp_path / "model.fvx")
    command = command.format(model=tmp_path / "model.fvx")
    result = run_command(f"{command} {write_file(tmp_path, UNKNOWN_LOGS['csv'])}")
    assert (result.status, result.out) == (2, "")
    for expected_text in ("'opened'", "'client'", "'sent_bytes'", "--print-format"):
        assert expected_text in result.err


def test_table_with_some_canonical_names_is_not_half_read(tmp_path):
    record = {"seen": START_SECONDS, "src_ip": CLIENT_IP, "dst_ip": SERVER_IP, "dst_port": 80}
    path = write_file(tmp_path, format_csv(record | {"octets": 1491, "vlan": 7}))
    with pytest.raises(flowvax.InputError, match=r"not mapped: 'seen', 'octets'\."):
        list(flowvax.read(path).export())
    assert pl.concat(flowvax.read(path, format="flows").export()).height == 1


def test_definition_that_omits_a_time_column_is_refused(tmp_path):
    definition = FIREWALL_DEFINITION.replace('start = "opened"', "")
    with pytest.raises(flowvax.InputError, match=r"not mapped: 'opened'.*\"ignored\""):
        export_with_definition(tmp_path, UNKNOWN_LOGS["csv"], definition)


def test_records_of_another_kind_are_counted_and_not_written(tmp_path):
    log = format_json_lines(FIREWALL_RECORD, {"opened": "2025-03-03 12:00:01", "status": "up"})
    path = write_file(tmp_path, log)
    flows = flowvax.read(path, format=write_file(tmp_path, FIREWALL_DEFINITION, "my.toml"))
    assert len(flows) == 1
    assert flows.skipped == {"records without addresses": 1}


def test_definition_extends_a_builtin_format(tmp_path):
    definition = 'extends = "suricata"\nflow.link_header_bytes = 0'
    assert export_with_definition(tmp_path, make_eve_line(), definition)["src_bytes"].item() == 1575


def test_formulas_combine_and_skip_columns(tmp_path):
    log = format_csv(
        *(
            FIREWALL_RECORD | {"opened": "2025-03-03", "at": "13:00:00", "the action": action}
            for action in ("allow", "Start")
        )
    )
    definition = FIREWALL_DEFINITION.replace('"opened"', "\"=concat(opened, ' ', at)\"") + (
        'opened = "text"\nat = "text"\n"the action" = "ignored"\n'
        "[skip]\nstarts = \"=lower(`the action`) in ('start', 'update')\""
    )
    flows = export_with_definition(tmp_path, log, definition, time_zone="+01:00")
    assert get_flow_values(flows) == [EXPECTED_FLOW]


def test_time_column_takes_a_pattern(tmp_path):
    log = format_csv(FIREWALL_RECORD | {"opened": "03/Mar/2025:13:00:00 +0100"})
    definition = FIREWALL_DEFINITION + 'opened = { type = "time", unit = "%d/%b/%Y:%H:%M:%S %z" }'
    assert export_with_definition(tmp_path, log, definition)["start"].item() == NOON


def test_definition_names_the_columns_of_a_headerless_file(tmp_path):
    definition = FIREWALL_DEFINITION + f"[headerless]\ncolumns = {list(FIREWALL_RECORD)}"
    log = format_csv(FIREWALL_RECORD, has_header=False)
    assert get_flow_values(export_with_definition(tmp_path, log, definition)) == [EXPECTED_FLOW]


@pytest.mark.parametrize(
    ("definition", "expected_message"),
    [
        ("[flow", "is not valid TOML"),
        ("flows = 1", "unknown field `flows`; use one of .*'flow'"),
        ("one_way = 'yes'", "one_way: Expected `bool`"),
        ("name = 'zeek'", "that of a built-in format"),
        ("extends = 'bro'", "no definition 'bro'; use one of .*'zeek'"),
        ("flow.source = 'a'", "no key 'source'; use one of .*'src_ip'"),
        ("columns.a = 'kilobytes'", "columns.a: there is no type 'kilobytes'; use one of"),
        ("columns.a = { type = 'time', alias = 'b' }", "columns.a: .*unknown field `alias`"),
        ("flow.src_bytes = '=a +'", "flow.src_bytes: '=a \\+' is not a formula"),
        ("flow.src_bytes = '=a + 1'", "flow.src_bytes: the column 'a' needs a type"),
        ("flow.src_bytes = '=open(1)'", "no function 'open'; use one of .*'lower'"),
        ("flow.src_bytes = '=lower()'", r"lower\(\): missing a required argument"),
        ("flow.src_bytes = '=(1).real.x()'", "is not allowed in a formula"),
        ("flow.src_bytes = '=[x for x in y]'", "is not allowed in a formula"),
        ("columns.a = 'text'\nflow.src_bytes = '=a * 8'", "flow.src_bytes: "),
        ("values.a = '=a'\nflow.src_bytes = 'a'", "refers to itself"),
        ("skip.a = '=1 + 1'", "must be a condition"),
        ("match = { columns = [['a']], values.a = '(' }", "match.values: "),
        ("flow.src_ip = 'clinet'", "lacks 'clinet', which the format 'custom' maps; it has"),
    ],
)
def test_invalid_definition_is_refused_with_its_cause(definition, expected_message, tmp_path):
    with pytest.raises(flowvax.InputError, match=expected_message):
        export_with_definition(tmp_path, UNKNOWN_LOGS["csv"], definition)


@pytest.mark.parametrize(
    ("value", "value_count"), [("'=v{0} + v{0}'", 60), ("['v{0}', 'v{0}']", 60), ("'v{0}'", 1500)]
)
def test_values_cannot_expand_without_limit(value, value_count, tmp_path):
    values = "".join(f"v{index + 1} = {value.format(index)}\n" for index in range(value_count))
    definition = f"flow.uid = 'v{value_count}'\n[values]\nv0 = 1\n{values}"
    with pytest.raises(flowvax.InputError, match=r"more than 2,000 operations|recursion"):
        export_with_definition(tmp_path, UNKNOWN_LOGS["csv"], definition)


@pytest.fixture(scope="module")
def firewall_model(tmp_path_factory):
    directory = tmp_path_factory.mktemp("firewall")
    definition_path = write_file(directory, FIREWALL_DEFINITION, "my.toml")
    flows = flowvax.read(write_file(directory, make_firewall_log(200)), format=definition_path)
    flowvax.train(flows, hold_out=False, **FAST_TRAINING_OPTIONS).save(directory / "model.fvx")
    return flowvax.load(directory / "model.fvx")


def test_saved_model_reads_the_format_that_it_was_trained_on(firewall_model, tmp_path):
    scores = firewall_model.score(write_file(tmp_path, make_firewall_log(3)))
    assert scores["src_ip"].to_list() == [CLIENT_IP] * 3


def test_model_with_a_definition_also_reads_builtin_formats(firewall_model, tmp_path):
    firewall_scores = firewall_model.score(write_file(tmp_path, UNKNOWN_LOGS["csv"]))
    eve_scores = firewall_model.score(write_file(tmp_path, make_eve_line(), "eve"))
    assert eve_scores["score"].item() == firewall_scores["score"].item()
