CREATE TABLE settings (
    name  TEXT PRIMARY KEY,
    value TEXT NOT NULL
) STRICT, WITHOUT ROWID;

CREATE TABLE partners (
    name    TEXT PRIMARY KEY,
    key     BLOB NOT NULL,
    address TEXT,            -- set if we send to it
    accepts INTEGER NOT NULL -- whether it may send to us
) STRICT, WITHOUT ROWID;

-- A connection is known only by its key, which must lead to one folder.
CREATE UNIQUE INDEX accepted_keys ON partners (key) WHERE accepts;

-- When each partner was last heard from.
CREATE TABLE seen (
    partner TEXT PRIMARY KEY,
    time    INTEGER NOT NULL
) STRICT, WITHOUT ROWID;

CREATE TABLE invites (
    digest  BLOB PRIMARY KEY,
    name    TEXT,
    expires INTEGER NOT NULL,
    used_by BLOB
) STRICT, WITHOUT ROWID;

-- Sender: jobs whose manifest may have gone out, and that have no receipt yet.
CREATE TABLE sealed (
    id     INTEGER PRIMARY KEY,
    job    BLOB NOT NULL UNIQUE,
    owner  BLOB NOT NULL, -- the send or route that takes it up again
    record BLOB NOT NULL
) STRICT;

CREATE INDEX sealed_by_owner ON sealed (owner);

-- Receiver: jobs whose files may have been renamed, and that have no receipt yet.
CREATE TABLE intents (
    id     INTEGER PRIMARY KEY,
    root   BLOB NOT NULL, -- the folder that was being received into
    sender BLOB NOT NULL,
    job    BLOB NOT NULL,
    record BLOB NOT NULL,
    UNIQUE (sender, job)
) STRICT;

CREATE TABLE receipts (
    role     TEXT NOT NULL,
    peer     BLOB NOT NULL,
    job      BLOB NOT NULL,
    partner  TEXT NOT NULL,
    time     INTEGER NOT NULL,
    manifest BLOB NOT NULL,
    receipt  BLOB NOT NULL,
    UNIQUE (job, peer, role)
) STRICT;

-- Receiver: how far each queue has come. Kept for good, whatever else is pruned.
CREATE TABLE queues (
    sender    BLOB NOT NULL,
    queue     BLOB NOT NULL,
    published INTEGER NOT NULL,
    PRIMARY KEY (sender, queue)
) STRICT, WITHOUT ROWID;

-- Folders that are watched or have a staging folder, and where their volume was mounted.
CREATE TABLE volumes (
    owner BLOB NOT NULL, -- the route or receiver
    folder BLOB NOT NULL,
    mount_point BLOB NOT NULL,
    PRIMARY KEY (owner, folder)
) STRICT, WITHOUT ROWID;

-- Sender: each watched folder and its destination.
CREATE TABLE routes (
    id BLOB PRIMARY KEY,
    name TEXT NOT NULL,
    partner TEXT NOT NULL,
    queue BLOB NOT NULL,
    last INTEGER NOT NULL -- the number of its newest job
) STRICT, WITHOUT ROWID;

-- Sender: the routes' jobs that have no receipt yet.
CREATE TABLE queued (
    route BLOB NOT NULL,
    number INTEGER NOT NULL,
    job BLOB NOT NULL UNIQUE,
    stage INTEGER NOT NULL,
    time INTEGER NOT NULL DEFAULT (unixepoch()),
    held TEXT, -- why it waits for a person
    request TEXT, -- retry or cancel
    record BLOB NOT NULL,
    UNIQUE (route, number)
) STRICT;
CREATE INDEX claiming ON queued (route, number) WHERE stage = 0;
CREATE INDEX requested ON queued (route, number) WHERE request IS NOT NULL;

-- Sender: files in a watched folder that are not to be queued again.
CREATE TABLE taken (
    route BLOB NOT NULL,
    path BLOB NOT NULL,
    record BLOB NOT NULL,
    PRIMARY KEY (route, path)
) STRICT, WITHOUT ROWID;

-- Jobs that have ended, at the step that is next for each.
CREATE TABLE outbox (
    id INTEGER PRIMARY KEY,
    owner BLOB NOT NULL, -- the route or receiver
    partner TEXT NOT NULL,
    job BLOB NOT NULL,
    step TEXT NOT NULL,
    time INTEGER NOT NULL DEFAULT (unixepoch()),
    is_staged INTEGER NOT NULL DEFAULT 0,
    error TEXT, -- from the last try
    request TEXT,
    record BLOB NOT NULL
) STRICT;
CREATE INDEX outbox_lanes ON outbox (owner, partner, step);
CREATE INDEX outbox_jobs ON outbox (job);

-- Files that eoj put in place, and is to remove in time.
CREATE TABLE placed (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    owner BLOB NOT NULL,
    scope BLOB NOT NULL,
    job BLOB NOT NULL,
    time INTEGER NOT NULL,
    path BLOB NOT NULL UNIQUE,
    mark BLOB NOT NULL
) STRICT;
CREATE INDEX placed_by_time ON placed (owner, scope, time);

-- Jobs of chunk files that are being published or put away.
CREATE TABLE chunk_jobs (
    folder BLOB NOT NULL,
    list BLOB NOT NULL,
    record BLOB NOT NULL,
    PRIMARY KEY (folder, list)
) STRICT;

-- The audit trail. Nothing that a transfer does depends on it, so it can be pruned.
CREATE TABLE events (
    id      INTEGER PRIMARY KEY,
    time    INTEGER NOT NULL,
    role    TEXT NOT NULL,
    partner TEXT NOT NULL,
    job     BLOB,
    kind    TEXT NOT NULL,
    detail  TEXT NOT NULL
) STRICT;
CREATE INDEX events_by_job ON events (job);

-- The files of each job, for searches. One row a job costs a transfer far less than one a file.
CREATE TABLE listings (
    id      INTEGER PRIMARY KEY,
    job     BLOB NOT NULL,
    role    TEXT NOT NULL,
    partner TEXT NOT NULL,
    time    INTEGER NOT NULL,
    entries INTEGER NOT NULL,
    bytes   INTEGER NOT NULL,
    name    BLOB NOT NULL, -- the path that stands for them all
    paths   BLOB NOT NULL, -- in the manifest's order, with a zero byte before and after each
    UNIQUE (job, role, partner)
) STRICT;
