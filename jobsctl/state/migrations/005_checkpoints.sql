-- Generation 0 holds only logs. Every other is a checkpoint, which later logs amend in place.
ALTER TABLE generations ADD COLUMN made_in INTEGER NOT NULL DEFAULT 0;  -- `attempt` amended it last
ALTER TABLE generations ADD COLUMN at REAL NOT NULL DEFAULT 0;  -- when the job wrote it
ALTER TABLE generations ADD COLUMN size INTEGER;  -- in bytes
ALTER TABLE generations ADD COLUMN files INTEGER;
ALTER TABLE generations ADD COLUMN checkpoint_serials TEXT NOT NULL DEFAULT '';
ALTER TABLE generations ADD COLUMN patterns TEXT NOT NULL DEFAULT '[]';  -- of the paths it changed

UPDATE generations SET made_in = attempt, checkpoint_serials = serials, at = coalesce(
    (
        SELECT max(coalesce(json_extract(data, '$.at'), events.at))
        FROM generations AS same JOIN events ON events.job = same.job
        WHERE same.manifest = generations.manifest AND kind = 'CheckpointSaved'
        AND json_extract(data, '$.task') = same.task
        AND json_extract(data, '$.generation') = same.number
    ),
    (SELECT submitted_at FROM jobs WHERE id = generations.job),
    0
);

DROP TRIGGER a_retry_inherits_its_checkpoints;

-- In the submission's own commit, so that deleting the earlier job cannot come between. The task
-- that `retry_from` names gets only the checkpoint that it names.
CREATE TRIGGER a_retry_inherits_its_checkpoints AFTER INSERT ON jobs
BEGIN
    INSERT INTO generations
    SELECT new.id, task, number, 0, '', asked, manifest, 0, at, size, files, '', patterns
    FROM generations WHERE job = json_extract(new.state, '$.retry_of') AND (
        task IS NOT json_extract(new.state, '$.retry_from[0]')
        OR number = json_extract(new.state, '$.retry_from[1]')
    );
END
