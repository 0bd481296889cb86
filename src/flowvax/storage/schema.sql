-- The tables of state.db. A change after a release needs a new SCHEMA_VERSION and a migration.
-- Times are microseconds since 1970. `*_at` is wall time, and the others are the traffic's time.

CREATE TABLE checkpoints (name TEXT PRIMARY KEY, data BLOB NOT NULL) STRICT;

-- Running totals, such as the revision of the verdicts and the number of pruned rows.
CREATE TABLE counters (name TEXT PRIMARY KEY, value INTEGER NOT NULL) STRICT, WITHOUT ROWID;

-- Incidents, and the findings that opened none. The rows are narrow, so that a scan is quick.
CREATE TABLE incidents (
    number INTEGER PRIMARY KEY,
    id TEXT NOT NULL UNIQUE,
    status TEXT NOT NULL,
    version INTEGER NOT NULL,
    kind TEXT NOT NULL,
    severity INTEGER NOT NULL,  -- an index into SEVERITY_NAMES
    score REAL NOT NULL,
    open_time INTEGER NOT NULL,
    first_seen INTEGER NOT NULL,
    last_seen INTEGER NOT NULL,
    updated_at INTEGER NOT NULL,
    origin TEXT NOT NULL,
    finding_id TEXT,
    verdict_id INTEGER,  -- the latest verdict that is not undone
    verdict TEXT,  -- its label, unless the incident has since grown beyond it
    flow_count INTEGER NOT NULL DEFAULT 0,  -- of rows ever added to incident_flows
    search_text TEXT NOT NULL
) STRICT;
CREATE INDEX incidents_by_rank
    ON incidents (severity DESC, score DESC, last_seen DESC, id, status, verdict, kind, first_seen);
CREATE INDEX incidents_by_time ON incidents (last_seen DESC, id, status, verdict);
CREATE INDEX incidents_by_status ON incidents (status, verdict, kind, origin, open_time);
CREATE INDEX incidents_by_age ON incidents (updated_at);
CREATE INDEX incidents_by_finding ON incidents (finding_id) WHERE finding_id IS NOT NULL;

-- The versions of each incident, as Alert records.
CREATE TABLE alerts (
    incident INTEGER NOT NULL REFERENCES incidents ON DELETE CASCADE,
    version INTEGER NOT NULL,
    is_raised INTEGER NOT NULL,  -- 0 if it was only stored, and went to no sink
    data BLOB NOT NULL,
    PRIMARY KEY (incident, version)
) STRICT;

-- The addresses and names of each incident.
CREATE TABLE incident_endpoints (
    endpoint TEXT NOT NULL,
    incident INTEGER NOT NULL REFERENCES incidents ON DELETE CASCADE,
    PRIMARY KEY (endpoint, incident)
) STRICT, WITHOUT ROWID;
CREATE INDEX endpoints_by_incident ON incident_endpoints (incident);

CREATE TABLE incident_flows (
    incident INTEGER NOT NULL REFERENCES incidents ON DELETE CASCADE,
    data TEXT NOT NULL,  -- a Flow record
    training_row TEXT  -- a line of the --flagged file
) STRICT;
CREATE INDEX flows_by_incident ON incident_flows (incident);

-- What the behavior analyzer knew of a finding.
CREATE TABLE finding_details (
    incident INTEGER PRIMARY KEY REFERENCES incidents ON DELETE CASCADE,
    charts BLOB NOT NULL,
    flows TEXT NOT NULL
) STRICT;

CREATE TABLE verdicts (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    batch_id INTEGER NOT NULL,
    incident_id TEXT NOT NULL,
    label TEXT NOT NULL,
    created_at INTEGER NOT NULL,
    expires_at INTEGER,
    undone_at INTEGER,
    data BLOB NOT NULL
) STRICT;
CREATE INDEX verdicts_by_incident ON verdicts (incident_id);
CREATE INDEX verdicts_by_batch ON verdicts (batch_id);

-- Hourly totals of conversations, as Parquet files.
CREATE TABLE traffic_segments (
    id INTEGER PRIMARY KEY,
    origin TEXT NOT NULL,
    created_at INTEGER NOT NULL,
    first_seen INTEGER NOT NULL,
    last_seen INTEGER NOT NULL,
    row_count INTEGER NOT NULL,
    data BLOB NOT NULL
) STRICT;

-- The last HealthSample of each minute of wall time.
CREATE TABLE health (minute INTEGER PRIMARY KEY, data BLOB NOT NULL) STRICT;

-- The destinations of alerts, and what became of the alerts for each.
CREATE TABLE sinks (
    id INTEGER PRIMARY KEY,
    name TEXT NOT NULL UNIQUE,
    kind TEXT NOT NULL,
    is_active INTEGER NOT NULL DEFAULT TRUE,
    min_severity INTEGER NOT NULL DEFAULT 0,
    delivered INTEGER NOT NULL DEFAULT 0,
    summarised INTEGER NOT NULL DEFAULT 0,
    rejected INTEGER NOT NULL DEFAULT 0,
    dropped INTEGER NOT NULL DEFAULT 0,
    failures INTEGER NOT NULL DEFAULT 0,
    last_error TEXT,
    first_failure_at INTEGER,  -- null unless the latest attempt failed
    last_delivery_at INTEGER,
    journal BLOB  -- an append to a file that may have been interrupted
) STRICT;

-- The alerts that each sink has yet to get. A journal refers to ids, so none is reused.
CREATE TABLE outbox (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    sink_id INTEGER NOT NULL REFERENCES sinks,
    severity INTEGER NOT NULL,
    alert BLOB NOT NULL
) STRICT;
CREATE INDEX outbox_by_sink ON outbox (sink_id);
CREATE INDEX outbox_by_severity ON outbox (sink_id, severity DESC);
