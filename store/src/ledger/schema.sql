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

-- Receiver: folders with a staging folder, and where their volume was mounted.
CREATE TABLE volumes (
    folder      BLOB PRIMARY KEY,
    mount_point BLOB NOT NULL
) STRICT, WITHOUT ROWID;

-- The audit trail.
CREATE TABLE events (
    id      INTEGER PRIMARY KEY,
    time    INTEGER NOT NULL,
    role    TEXT NOT NULL,
    partner TEXT NOT NULL,
    job     BLOB,
    kind    TEXT NOT NULL,
    detail  TEXT NOT NULL
) STRICT;
