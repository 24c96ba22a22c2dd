CREATE TABLE tokens (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    digest BLOB NOT NULL UNIQUE,  -- the token itself is never stored
    user TEXT NOT NULL,
    role TEXT NOT NULL,
    scope TEXT NOT NULL,
    parent INTEGER REFERENCES tokens ON DELETE CASCADE,  -- the one that opened this dashboard
    created_at REAL NOT NULL,
    expires_at REAL
);

-- The stores that previews have named to a user, which are the only ones open to their uploads.
CREATE TABLE offered_stores (
    user TEXT NOT NULL,
    store TEXT NOT NULL,
    PRIMARY KEY (user, store)
) WITHOUT ROWID;

CREATE TABLE upload_owners (
    run_id TEXT PRIMARY KEY REFERENCES staged_runs ON DELETE CASCADE,
    user TEXT NOT NULL
) WITHOUT ROWID;

-- The last event that was delivered to each webhook.
CREATE TABLE webhooks (
    digest TEXT PRIMARY KEY,
    event INTEGER NOT NULL
) WITHOUT ROWID;

-- It outlives the jobs, and is small however many there were.
CREATE TABLE spend (
    hour INTEGER NOT NULL,
    user TEXT NOT NULL,
    dollars REAL NOT NULL,
    on_demand REAL NOT NULL,
    PRIMARY KEY (hour, user)
) WITHOUT ROWID;

-- How much of an unsettled job's cost is in `spend` already.
CREATE TABLE meter_readings (
    job INTEGER PRIMARY KEY,
    at REAL NOT NULL,
    dollars REAL NOT NULL,
    on_demand REAL NOT NULL
);

CREATE INDEX jobs_by_end ON jobs (ended_at) WHERE ended_at IS NOT NULL
