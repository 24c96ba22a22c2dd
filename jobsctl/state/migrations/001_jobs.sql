CREATE TABLE settings (
    name TEXT PRIMARY KEY,
    value TEXT NOT NULL
) WITHOUT ROWID;

-- What was submitted. Apart from `jobs`, so that it is not written again with every event.
CREATE TABLE requests (
    id INTEGER PRIMARY KEY,
    key TEXT UNIQUE,  -- the client's, so that a repeated submission makes no more jobs
    size INTEGER NOT NULL,
    pool TEXT,
    worker_of TEXT,
    body TEXT NOT NULL
);

CREATE TABLE jobs (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    request INTEGER NOT NULL REFERENCES requests,
    name TEXT NOT NULL,
    user TEXT NOT NULL,
    submitted_at REAL NOT NULL,
    status TEXT NOT NULL,
    ended_at REAL,
    settled INTEGER NOT NULL,  -- final, and with no machine left
    state TEXT NOT NULL
);
CREATE INDEX unsettled_jobs ON jobs (id) WHERE NOT settled;
CREATE INDEX unfinished_jobs ON jobs (request) WHERE ended_at IS NULL;
CREATE INDEX jobs_by_request ON jobs (request);
CREATE INDEX jobs_by_name ON jobs (name);

CREATE TRIGGER requests_go_with_their_last_job AFTER DELETE ON jobs
WHEN NOT EXISTS (SELECT 1 FROM jobs WHERE request = old.request)
BEGIN
    DELETE FROM requests WHERE id = old.request;
END;

CREATE TRIGGER final_status_never_changes BEFORE UPDATE OF status ON jobs
WHEN old.ended_at IS NOT NULL AND new.status != old.status
BEGIN
    SELECT RAISE(ABORT, 'a final status never changes');
END;

CREATE TABLE secrets (
    request INTEGER PRIMARY KEY REFERENCES requests ON DELETE CASCADE,
    sealed BLOB NOT NULL
);

CREATE TRIGGER secrets_end_with_their_last_job AFTER UPDATE OF ended_at ON jobs
WHEN new.ended_at IS NOT NULL AND NOT EXISTS (
    SELECT 1 FROM jobs INDEXED BY unfinished_jobs WHERE request = new.request AND ended_at IS NULL
)
BEGIN
    DELETE FROM secrets WHERE request = new.request;
END;

CREATE TABLE events (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    job INTEGER NOT NULL REFERENCES jobs ON DELETE CASCADE,
    at REAL NOT NULL,
    kind TEXT NOT NULL,
    message TEXT NOT NULL,
    data TEXT NOT NULL
);
CREATE INDEX events_by_job ON events (job);

-- Every region where a launch was ever planned. The gc of machines lists these.
CREATE TABLE regions (
    cloud TEXT NOT NULL,
    region TEXT NOT NULL,
    PRIMARY KEY (cloud, region)
) WITHOUT ROWID;
