-- Every object, or its task's folder, has its row before it is written and until it is deleted,
-- so gc cannot touch what is not ours. A store is a URL, or '' for the home's directory.

CREATE TABLE staged_runs (
    id TEXT PRIMARY KEY,
    store TEXT NOT NULL,
    touched_at REAL NOT NULL,
    expired INTEGER NOT NULL DEFAULT 0  -- its manifests are being deleted
) WITHOUT ROWID;

CREATE TABLE staged_trees (
    run_id TEXT NOT NULL REFERENCES staged_runs ON DELETE CASCADE,
    position INTEGER NOT NULL,
    destination TEXT NOT NULL,
    manifest TEXT NOT NULL,
    stored INTEGER NOT NULL DEFAULT 0,
    PRIMARY KEY (run_id, position)
) WITHOUT ROWID;

CREATE TABLE packs (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    store TEXT NOT NULL,
    key TEXT NOT NULL,
    etag TEXT,  -- NULL unless the object is known to be whole
    UNIQUE (store, key)
);

CREATE TABLE pack_contents (
    digest TEXT NOT NULL,
    pack_id INTEGER NOT NULL REFERENCES packs ON DELETE CASCADE,
    offset INTEGER NOT NULL,
    size INTEGER NOT NULL,
    PRIMARY KEY (digest, pack_id)
) WITHOUT ROWID;
CREATE INDEX pack_contents_by_pack ON pack_contents (pack_id);

-- A pack stays for as long as a run pins it.
CREATE TABLE pack_pins (
    run_id TEXT NOT NULL REFERENCES staged_runs ON DELETE CASCADE,
    pack_id INTEGER NOT NULL REFERENCES packs,
    PRIMARY KEY (run_id, pack_id)
) WITHOUT ROWID;
CREATE INDEX pack_pins_by_pack ON pack_pins (pack_id);

-- Where a task has checkpoints or logs. It outlives its job's rows, until all that is removed.
CREATE TABLE task_folders (
    job INTEGER NOT NULL,
    task INTEGER NOT NULL,
    store TEXT NOT NULL,
    run_id TEXT NOT NULL,
    untidy INTEGER NOT NULL DEFAULT 1,  -- counts the reasons to tidy it once its job has settled
    forgotten INTEGER NOT NULL DEFAULT 0,
    PRIMARY KEY (job, task)
) WITHOUT ROWID;
CREATE INDEX untidy_folders ON task_folders (job) WHERE untidy;

CREATE TABLE generations (
    job INTEGER NOT NULL,
    task INTEGER NOT NULL,
    number INTEGER NOT NULL,
    attempt INTEGER NOT NULL,  -- 0 if it came from the job that this one retries
    serials TEXT NOT NULL,  -- of its parts
    asked INTEGER NOT NULL,
    manifest TEXT NOT NULL,
    PRIMARY KEY (job, task, number)
) WITHOUT ROWID;
CREATE INDEX generations_by_manifest ON generations (manifest);

-- What a generation needs, its manifest included.
CREATE TABLE generation_objects (
    manifest TEXT NOT NULL,
    key TEXT NOT NULL,
    PRIMARY KEY (manifest, key)
) WITHOUT ROWID;
CREATE INDEX generation_objects_by_key ON generation_objects (key);

-- In the submission's own commit, so that deleting the earlier job cannot come between.
CREATE TRIGGER a_retry_inherits_its_checkpoints AFTER INSERT ON jobs
BEGIN
    INSERT INTO generations SELECT new.id, task, number, 0, '', asked, manifest
    FROM generations WHERE job = json_extract(new.state, '$.retry_of');
END;

-- Of ranks that have ended while others run on.
CREATE TABLE last_parts (
    job INTEGER NOT NULL,
    task INTEGER NOT NULL,
    rank INTEGER NOT NULL,
    attempt INTEGER NOT NULL,
    frame BLOB NOT NULL,
    PRIMARY KEY (job, task, rank)
);

-- Those with `persistent: false`, until they are deleted.
CREATE TABLE passing_buckets (url TEXT PRIMARY KEY) WITHOUT ROWID
