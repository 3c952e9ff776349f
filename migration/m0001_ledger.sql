-- Times are Unix milliseconds. Statuses are the numbers in server/ledger/states.rs.
-- The tables that ingest and delivery write have no foreign keys: each would cost a look-up for every row.

CREATE TABLE installation (
    id @key,
    -- The key of the passes that we hand out. It also catches a wrong master key at start.
    sealed_pass_key @bytes NOT NULL,
    -- What a new tenant starts with.
    quotas JSONB NOT NULL,
    starts BIGINT NOT NULL,
    -- Counts changes to any tenant's set-up, in commit order.
    revision BIGINT NOT NULL
);

-- Tenants, and who may act for them

CREATE TABLE tenants (
    id @key,
    name TEXT NOT NULL,
    revision BIGINT NOT NULL,
    alert_rules JSONB NOT NULL,
    quotas JSONB NOT NULL,
    restraint JSONB NOT NULL,
    suspended_because TEXT,
    created_at BIGINT NOT NULL,
    -- The row itself goes last, once all else of it has.
    deleted_at BIGINT
);
CREATE INDEX tenants_deleted ON tenants (deleted_at) WHERE deleted_at IS NOT NULL;
CREATE INDEX tenants_by_revision ON tenants (revision);

CREATE TABLE users (
    id @key,
    email TEXT NOT NULL UNIQUE,
    password_hash TEXT NOT NULL,
    staff_role SMALLINT,
    totp_sealed @bytes,
    -- The step of the last code accepted, so that none works twice. NULL until two-factor sign-in is on.
    totp_step BIGINT,
    created_at BIGINT NOT NULL
);
CREATE INDEX users_on_staff ON users (staff_role) WHERE staff_role IS NOT NULL;

CREATE TABLE memberships (
    tenant_id BIGINT NOT NULL REFERENCES tenants (id),
    user_id BIGINT NOT NULL REFERENCES users (id),
    role SMALLINT NOT NULL,
    created_at BIGINT NOT NULL,
    PRIMARY KEY (tenant_id, user_id)
);
CREATE INDEX memberships_by_user ON memberships (user_id);

-- Sessions, one-time links and recovery codes.
CREATE TABLE tokens (
    hash @bytes NOT NULL PRIMARY KEY,
    purpose SMALLINT NOT NULL,
    user_id BIGINT REFERENCES users (id),
    -- The tenant whose owner handed a reset link over.
    issuer_id BIGINT REFERENCES tenants (id),
    expires_at BIGINT NOT NULL
);
CREATE INDEX tokens_by_user ON tokens (user_id);
CREATE INDEX tokens_by_expiry ON tokens (expires_at);

CREATE TABLE invitations (
    id @key,
    tenant_id BIGINT NOT NULL REFERENCES tenants (id),
    email TEXT NOT NULL,
    role SMALLINT NOT NULL,
    token_hash @bytes NOT NULL UNIQUE,
    created_at BIGINT NOT NULL,
    expires_at BIGINT NOT NULL
);
CREATE INDEX invitations_by_tenant ON invitations (tenant_id);

CREATE TABLE api_keys (
    id @key,
    tenant_id BIGINT NOT NULL REFERENCES tenants (id),
    name TEXT NOT NULL,
    role SMALLINT NOT NULL,
    token_hash @bytes NOT NULL UNIQUE,
    last_four TEXT NOT NULL,
    created_at BIGINT NOT NULL,
    revoked_at BIGINT
);
CREATE INDEX api_keys_by_tenant ON api_keys (tenant_id, id);

CREATE TABLE audit_entries (
    id @key,
    -- 0 for the host's own log.
    tenant_id BIGINT NOT NULL,
    actor TEXT NOT NULL,
    action TEXT NOT NULL,
    subject TEXT NOT NULL,
    detail TEXT NOT NULL,
    created_at BIGINT NOT NULL
);
CREATE INDEX audit_entries_by_tenant ON audit_entries (tenant_id, id);

-- Set-up

CREATE TABLE sources (
    id @key,
    tenant_id BIGINT NOT NULL REFERENCES tenants (id),
    name TEXT NOT NULL,
    provider TEXT NOT NULL,
    options JSONB NOT NULL,
    -- Rejected requests that are kept, against the source's cap.
    kept_requests BIGINT NOT NULL,
    kept_bytes BIGINT NOT NULL,
    created_at BIGINT NOT NULL,
    archived_at BIGINT
);
CREATE INDEX sources_by_tenant ON sources (tenant_id, id);

CREATE TABLE source_urls (
    token TEXT NOT NULL PRIMARY KEY,
    tenant_id BIGINT NOT NULL REFERENCES tenants (id),
    source_id BIGINT NOT NULL REFERENCES sources (id),
    expires_at BIGINT
);
CREATE INDEX source_urls_by_tenant ON source_urls (tenant_id);

CREATE TABLE source_secrets (
    id @key,
    tenant_id BIGINT NOT NULL REFERENCES tenants (id),
    source_id BIGINT NOT NULL REFERENCES sources (id),
    sealed @bytes NOT NULL,
    created_at BIGINT NOT NULL
);
CREATE INDEX source_secrets_by_tenant ON source_secrets (tenant_id);

CREATE TABLE targets (
    id @key,
    tenant_id BIGINT NOT NULL REFERENCES tenants (id),
    name TEXT NOT NULL,
    url TEXT NOT NULL,
    policy JSONB NOT NULL,
    -- Fixed headers and credentials, as JSON.
    sealed_headers @bytes,
    created_at BIGINT NOT NULL,
    archived_at BIGINT
);
CREATE INDEX targets_by_tenant ON targets (tenant_id, id);

CREATE TABLE target_secrets (
    id @key,
    tenant_id BIGINT NOT NULL REFERENCES tenants (id),
    target_id BIGINT NOT NULL REFERENCES targets (id),
    sealed @bytes NOT NULL,
    created_at BIGINT NOT NULL,
    expires_at BIGINT
);
CREATE INDEX target_secrets_by_tenant ON target_secrets (tenant_id);

CREATE TABLE routes (
    id @key,
    tenant_id BIGINT NOT NULL REFERENCES tenants (id),
    source_id BIGINT NOT NULL REFERENCES sources (id),
    target_id BIGINT NOT NULL REFERENCES targets (id),
    rules JSONB NOT NULL,
    -- The key with which it fetches current state.
    sealed_key @bytes,
    created_at BIGINT NOT NULL,
    archived_at BIGINT
);
CREATE INDEX routes_by_tenant ON routes (tenant_id, id);
CREATE UNIQUE INDEX routes_one_a_pair ON routes (source_id, target_id) WHERE archived_at IS NULL;

-- Addresses that are not public, but that an operator lets one tenant reach.
CREATE TABLE allowances (
    id @key,
    tenant_id BIGINT NOT NULL REFERENCES tenants (id),
    address TEXT NOT NULL,
    created_at BIGINT NOT NULL,
    UNIQUE (tenant_id, address)
);

-- Each opens one target's page to its consumer.
CREATE TABLE consumer_links (
    id @key,
    tenant_id BIGINT NOT NULL REFERENCES tenants (id),
    target_id BIGINT NOT NULL REFERENCES targets (id),
    name TEXT NOT NULL,
    token_hash @bytes NOT NULL UNIQUE,
    created_at BIGINT NOT NULL
);
CREATE INDEX consumer_links_by_tenant ON consumer_links (tenant_id);

-- One `hookledger listen`, running or not.
CREATE TABLE listeners (
    id @key,
    tenant_id BIGINT NOT NULL REFERENCES tenants (id),
    source_id BIGINT NOT NULL REFERENCES sources (id),
    url TEXT NOT NULL,
    actor TEXT NOT NULL,
    sealed_secret @bytes NOT NULL,
    seen_at BIGINT NOT NULL,
    ended_at BIGINT
);
CREATE INDEX listeners_by_tenant ON listeners (tenant_id);

-- What each listener has yet to take. A row is committed with its event, so the order of commits cannot hide one.
CREATE TABLE unheard_events (
    listener_id BIGINT NOT NULL,
    event_id BIGINT NOT NULL,
    PRIMARY KEY (listener_id, event_id)
) @clustered;

-- Calls that came with an `Idempotency-Key`. The hashes and the seal are keyed by the caller's API key.
CREATE TABLE remembered_calls (
    key_hash @bytes NOT NULL PRIMARY KEY,
    call_hash @bytes NOT NULL,
    -- NULL until it has been answered.
    sealed_answer @bytes,
    created_at BIGINT NOT NULL
);
CREATE INDEX remembered_calls_by_age ON remembered_calls (created_at);

-- The log

CREATE TABLE receipts (
    id @key,
    tenant_id BIGINT NOT NULL,
    source_id BIGINT NOT NULL,
    status SMALLINT NOT NULL,
    reason TEXT,
    event_id BIGINT,
    secret_id BIGINT,
    remote_address TEXT,
    received_at BIGINT NOT NULL,
    -- For a rejected request that would pass now: a hash of its body, and whether it waits for a person.
    genuine_hash BIGINT,
    is_held BOOLEAN NOT NULL
);
-- Accepted receipts are found through their events, which have the same ids.
CREATE INDEX receipts_unaccepted ON receipts (source_id, status, id) WHERE status <> 0;
CREATE INDEX receipts_genuine ON receipts (source_id, genuine_hash) WHERE genuine_hash IS NOT NULL;
CREATE INDEX receipts_duplicates ON receipts (event_id, id) WHERE status = 1;

-- The request of any receipt but a duplicate, under that receipt's id.
CREATE TABLE bodies (
    id @key,
    method TEXT NOT NULL,
    url TEXT NOT NULL,
    headers @bytes NOT NULL,
    sealed_credentials @bytes,
    -- Of the whole body, and then its first 256 KiB as an LZ4 block.
    size INTEGER NOT NULL,
    packed @bytes NOT NULL
);
@postgres ALTER TABLE bodies ALTER packed SET STORAGE EXTERNAL, ALTER headers SET STORAGE EXTERNAL;
@postgres ALTER TABLE bodies SET (toast_tuple_target = 8160);
CREATE INDEX bodies_with_credentials ON bodies (id) WHERE sealed_credentials IS NOT NULL;

-- Each further 256 KiB, from number 1.
CREATE TABLE body_parts (
    id BIGINT NOT NULL,
    number INTEGER NOT NULL,
    packed @bytes NOT NULL,
    PRIMARY KEY (id, number)
);
@postgres ALTER TABLE body_parts ALTER packed SET STORAGE EXTERNAL;

CREATE TABLE dedupe_keys (
    source_id BIGINT NOT NULL,
    id_hash BIGINT NOT NULL,
    scope_hash BIGINT NOT NULL,
    event_id BIGINT NOT NULL,
    PRIMARY KEY (source_id, id_hash, scope_hash)
) @clustered;

-- Signed values that must never come with a second body.
CREATE TABLE nonces (
    source_id BIGINT NOT NULL,
    nonce_hash BIGINT NOT NULL,
    body_hash BIGINT NOT NULL,
    PRIMARY KEY (source_id, nonce_hash)
) @clustered;

CREATE TABLE events (
    id @key,
    tenant_id BIGINT NOT NULL,
    source_id BIGINT NOT NULL,
    provider_event_id TEXT,
    type @label,
    -- More types that routes match, one on a line.
    other_types TEXT,
    account TEXT,
    resource TEXT,
    resource_version BIGINT,
    occurred_at BIGINT,
    received_at BIGINT NOT NULL,
    body_size INTEGER NOT NULL,
    body_sha256 @bytes NOT NULL,
    origin SMALLINT NOT NULL,
    -- Its dedupe key and its nonce, so that a purge can find them.
    id_hash BIGINT,
    scope_hash BIGINT,
    nonce_hash BIGINT,
    ignored_because TEXT,
    status SMALLINT NOT NULL,
    -- How many of its deliveries have each status. Changed by adding, so that two at once both count.
    pending INTEGER NOT NULL,
    retrying INTEGER NOT NULL,
    completed INTEGER NOT NULL,
    dead INTEGER NOT NULL,
    dismissed INTEGER NOT NULL
);
-- Any filter of the log is a merge of ranges of one of these.
CREATE INDEX events_by_status ON events (source_id, status, id);
CREATE INDEX events_by_type ON events (source_id, type, status, id);

CREATE TABLE deliveries (
    event_id BIGINT NOT NULL,
    target_id BIGINT NOT NULL,
    id BIGINT NOT NULL,
    tenant_id BIGINT NOT NULL,
    status SMALLINT NOT NULL,
    attempts INTEGER NOT NULL,
    -- Set while it waits.
    turn_id BIGINT,
    -- Set while it is a dead letter.
    cause INTEGER,
    reason TEXT,
    reprocess_id BIGINT,
    round_started_at BIGINT NOT NULL,
    -- The event that did the same operation.
    same_as BIGINT,
    -- What the target reported, and in which round. Empty means applied.
    report TEXT,
    reported_round BIGINT,
    -- Its consumer can see it: the event was published, or is a sample.
    is_shared BOOLEAN NOT NULL,
    dismissed_by TEXT,
    note TEXT,
    updated_at BIGINT NOT NULL,
    PRIMARY KEY (event_id, target_id)
) @clustered;
CREATE INDEX dead_letters_by_tenant ON deliveries (tenant_id, id) WHERE cause IS NOT NULL;
CREATE INDEX dead_letters_by_target ON deliveries (target_id, id) WHERE cause IS NOT NULL;
CREATE INDEX dead_letters_by_cause ON deliveries (target_id, cause, id) WHERE cause IS NOT NULL;
CREATE INDEX deliveries_shared ON deliveries (target_id, id) WHERE is_shared;
CREATE INDEX dismissals_by_tenant ON deliveries (tenant_id, id) WHERE dismissed_by IS NOT NULL;

CREATE TABLE attempts (
    event_id BIGINT NOT NULL,
    target_id BIGINT NOT NULL,
    number INTEGER NOT NULL,
    is_replay BOOLEAN NOT NULL,
    started_at BIGINT NOT NULL,
    duration_ms INTEGER NOT NULL,
    status_code SMALLINT,
    error TEXT,
    reply TEXT,
    PRIMARY KEY (event_id, target_id, number)
) @clustered;

-- Scheduling

-- One row for each delivery that waits for an attempt.
CREATE TABLE turns (
    id @key,
    target_id BIGINT NOT NULL,
    queue SMALLINT NOT NULL,
    -- The largest number, while it waits for an earlier event about its resource.
    due_at BIGINT NOT NULL,
    event_id BIGINT NOT NULL,
    delivery_id BIGINT NOT NULL,
    tenant_id BIGINT NOT NULL,
    body_size INTEGER NOT NULL,
    attempts INTEGER NOT NULL,
    -- A round begins when the event arrives or is replayed, and runs through the retry schedule once.
    round_started_at BIGINT NOT NULL,
    failures INTEGER NOT NULL,
    answered_400_since BIGINT,
    is_replay BOOLEAN NOT NULL,
    reprocess_id BIGINT,
    -- How much of its deadline the round has used.
    spent_ms BIGINT NOT NULL,
    -- A hash of the target and the event's resource.
    resource_key BIGINT,
    -- The resource's version, or else the sender's time, or else 0.
    version BIGINT NOT NULL,
    is_ordered BOOLEAN NOT NULL,
    is_shared BOOLEAN NOT NULL
);
-- No two of its indexes share a column, so no statistics can make a planner take one for another.
CREATE INDEX turns_by_due ON turns (target_id, queue, due_at, event_id);
CREATE INDEX turns_in_order ON turns (resource_key, version, delivery_id) WHERE is_ordered;
@postgres ALTER TABLE turns SET (autovacuum_vacuum_scale_factor = 0.02, autovacuum_vacuum_cost_delay = 0, vacuum_truncate = false);

-- The newest version of each resource that each target has been sent.
CREATE TABLE sent_versions (
    resource_key @key,
    version BIGINT NOT NULL
);

-- The event that does each operation, by 128 bits of a hash of the route, the account and the key.
CREATE TABLE operation_keys (
    high BIGINT NOT NULL,
    low BIGINT NOT NULL,
    event_id BIGINT NOT NULL,
    PRIMARY KEY (high, low)
) @clustered;

CREATE TABLE conditions (
    target_id @key,
    held_until BIGINT,
    opened_at BIGINT,
    changed_at BIGINT NOT NULL
);

-- Targets whose waiting retries are being brought due.
CREATE TABLE hurries (
    target_id @key,
    before_turn BIGINT NOT NULL,
    pace BIGINT NOT NULL,
    from_due BIGINT NOT NULL,
    next_step_at BIGINT NOT NULL
);

CREATE TABLE holders (
    id @key,
    -- By the database's clock.
    expires_at BIGINT NOT NULL
);

CREATE TABLE leases (
    target_id @key,
    holder_id BIGINT NOT NULL REFERENCES holders (id) ON DELETE CASCADE
);
CREATE INDEX leases_by_holder ON leases (holder_id);

CREATE TABLE bulk_actions (
    id @key,
    tenant_id BIGINT NOT NULL REFERENCES tenants (id),
    idempotency_key TEXT NOT NULL,
    actor TEXT NOT NULL,
    request JSONB NOT NULL,
    status SMALLINT NOT NULL,
    total BIGINT NOT NULL,
    done BIGINT NOT NULL,
    -- For an erasure: matches that were unsettled, and while it runs, the hash of what it looks for.
    spared BIGINT NOT NULL,
    term BIGINT,
    -- The lowest id, of an event or a dead letter, that it has not reached.
    next_id BIGINT NOT NULL,
    next_step_at BIGINT NOT NULL,
    created_at BIGINT NOT NULL,
    UNIQUE (tenant_id, idempotency_key)
);
CREATE INDEX bulk_actions_by_tenant ON bulk_actions (tenant_id, id);
CREATE INDEX bulk_actions_running ON bulk_actions (next_step_at) WHERE status = 0;

-- Counts

-- What one commit added to the rollups, until it is folded in. Writers share no row.
CREATE TABLE batches (
    id @key,
    deltas @bytes NOT NULL
);
@postgres ALTER TABLE batches SET (vacuum_truncate = false);

CREATE TABLE rollups (
    -- 0, with a subject of 0, for the whole installation.
    tenant_id BIGINT NOT NULL,
    -- Seconds; 0 for all time.
    span INTEGER NOT NULL,
    start BIGINT NOT NULL,
    -- A source, target or secret.
    subject BIGINT NOT NULL,
    metric SMALLINT NOT NULL,
    detail INTEGER NOT NULL,
    total BIGINT NOT NULL,
    last_at BIGINT NOT NULL,
    PRIMARY KEY (tenant_id, span, start, subject, metric, detail)
) @clustered;
CREATE INDEX rollups_by_minute ON rollups (start) WHERE span = 60;

-- Search. `server/ledger/dialect/index/` explains the index.

-- The receipts whose bodies one commit stored or deleted, until the index has followed.
CREATE TABLE unindexed (
    id @key,
    receipts @bytes NOT NULL,
    size BIGINT NOT NULL
);
@postgres ALTER TABLE unindexed SET (vacuum_truncate = false);

-- A receipt's terms, and the run that was open when it was added.
@postgres CREATE TABLE search_entries (id @key, run BIGINT NOT NULL, terms @bytes NOT NULL);
@postgres ALTER TABLE search_entries ALTER terms SET STORAGE EXTERNAL, ALTER terms SET STATISTICS 0;
@postgres CREATE INDEX search_entries_by_run ON search_entries (run);

@postgres CREATE TABLE search_runs (
@postgres     id @key,
@postgres     first_run BIGINT NOT NULL,
@postgres     pages BIGINT NOT NULL DEFAULT 0,
@postgres     postings BIGINT NOT NULL DEFAULT 0,
@postgres     stale BIGINT NOT NULL DEFAULT 0,
@postgres     stale_since BIGINT,
@postgres     oldest_id BIGINT NOT NULL DEFAULT 0,
@postgres     newest_id BIGINT NOT NULL DEFAULT 0
@postgres ) WITH (vacuum_truncate = false);
@postgres CREATE INDEX search_runs_stale ON search_runs (id) WHERE stale > 0;
@postgres INSERT INTO search_runs (id, first_run) VALUES (0, 0);

-- The id is made of the run's and the page's number.
@postgres CREATE TABLE search_pages (id @key, postings @bytes NOT NULL) WITH (toast_tuple_target = 8160, vacuum_truncate = false);
@postgres ALTER TABLE search_pages ALTER postings SET STORAGE EXTERNAL, ALTER postings SET STATISTICS 0;

-- Periodic work

CREATE TABLE duty (
    holder_id BIGINT NOT NULL,
    -- By the database's clock.
    expires_at BIGINT NOT NULL
);
INSERT INTO duty VALUES (0, 0);

-- A stretch in which one process could store requests, from the time in its id.
CREATE TABLE uptimes (
    id @key,
    ended_at BIGINT NOT NULL
);
CREATE INDEX uptimes_by_end ON uptimes (ended_at);

-- Retention

CREATE TABLE retentions (
    tenant_id @key REFERENCES tenants (id),
    bodies_seconds BIGINT,
    log_seconds BIGINT,
    -- Below these ids, all is purged but what is in `spared`.
    bodies_before BIGINT NOT NULL,
    log_before BIGINT NOT NULL,
    spared_from BIGINT NOT NULL,
    next_step_at BIGINT NOT NULL
);
CREATE INDEX retentions_by_due ON retentions (next_step_at);

CREATE TABLE spared (
    tenant_id BIGINT NOT NULL,
    receipt_id BIGINT NOT NULL,
    PRIMARY KEY (tenant_id, receipt_id)
) @clustered;

-- The dedupe keys and nonces of purged events.
CREATE TABLE expiring_keys (
    event_id @key,
    source_id BIGINT NOT NULL,
    id_hash BIGINT,
    scope_hash BIGINT,
    nonce_hash BIGINT
);
CREATE INDEX expiring_keys_by_source ON expiring_keys (source_id);

-- Reconciliation

CREATE TABLE reconcilers (
    source_id @key REFERENCES sources (id),
    tenant_id BIGINT NOT NULL REFERENCES tenants (id),
    plan JSONB NOT NULL,
    sealed_key @bytes NOT NULL,
    next_run_at BIGINT NOT NULL
);
CREATE INDEX reconcilers_by_due ON reconcilers (next_run_at);

CREATE TABLE reconciliations (
    id @key,
    tenant_id BIGINT NOT NULL REFERENCES tenants (id),
    source_id BIGINT NOT NULL REFERENCES sources (id),
    actor TEXT NOT NULL,
    status SMALLINT NOT NULL,
    since BIGINT NOT NULL,
    until BIGINT NOT NULL,
    received BIGINT NOT NULL,
    missing BIGINT NOT NULL,
    error TEXT,
    -- What the sender said of its endpoint when the run began, and where the run is in the sender's list.
    endpoint JSONB,
    cursor TEXT,
    steps BIGINT NOT NULL,
    failures INTEGER NOT NULL,
    next_step_at BIGINT NOT NULL
);
CREATE INDEX reconciliations_by_source ON reconciliations (source_id, id);
CREATE UNIQUE INDEX reconciliations_running ON reconciliations (source_id) WHERE status = 0;

-- What a sender says that it sent, and we did not have.
CREATE TABLE missing_events (
    id @key,
    tenant_id BIGINT NOT NULL REFERENCES tenants (id),
    source_id BIGINT NOT NULL REFERENCES sources (id),
    provider_event_id TEXT NOT NULL,
    id_hash BIGINT NOT NULL,
    type TEXT NOT NULL,
    sent_at BIGINT NOT NULL,
    -- Where in the sender's API it can be read.
    path TEXT NOT NULL,
    status SMALLINT NOT NULL,
    event_id BIGINT,
    error TEXT,
    next_try_at BIGINT NOT NULL,
    UNIQUE (source_id, provider_event_id)
);
CREATE INDEX missing_events_by_source ON missing_events (source_id, id);
CREATE INDEX missing_events_open ON missing_events (tenant_id, source_id, id) WHERE status < 2;
CREATE INDEX missing_events_wanted ON missing_events (next_try_at) WHERE status = 1;

-- Alerts

-- When each tenant's rules are next checked. An idle tenant has no row.
CREATE TABLE watches (
    tenant_id @key,
    due_at BIGINT NOT NULL,
    -- Counts the times that it was brought forward, so that a check cannot undo one.
    marks BIGINT NOT NULL
);
CREATE INDEX watches_by_due ON watches (due_at);

CREATE TABLE channels (
    id @key,
    tenant_id BIGINT NOT NULL REFERENCES tenants (id),
    kind SMALLINT NOT NULL,
    -- Enough of its address to tell it from others.
    label TEXT NOT NULL,
    sealed @bytes NOT NULL,
    last_error TEXT
);
CREATE INDEX channels_by_tenant ON channels (tenant_id, id);

CREATE TABLE incidents (
    id @key,
    tenant_id BIGINT NOT NULL REFERENCES tenants (id),
    rule SMALLINT NOT NULL,
    -- A source or a target.
    subject BIGINT NOT NULL,
    title TEXT NOT NULL,
    -- The page that lists what it is about, below the tenant's.
    path TEXT NOT NULL,
    opened_at BIGINT NOT NULL,
    resolved_at BIGINT,
    resolution TEXT
);
CREATE INDEX incidents_by_tenant ON incidents (tenant_id, id);
CREATE UNIQUE INDEX incidents_open ON incidents (tenant_id, rule, subject) WHERE resolved_at IS NULL;

-- One message about an incident, until it is sent or given up.
CREATE TABLE notices (
    id @key,
    channel_id BIGINT NOT NULL REFERENCES channels (id) ON DELETE CASCADE,
    incident_id BIGINT NOT NULL REFERENCES incidents (id),
    -- Which owner, on the channel that mails them all. Otherwise empty.
    recipient TEXT NOT NULL,
    is_resolution BOOLEAN NOT NULL,
    attempts INTEGER NOT NULL,
    due_at BIGINT NOT NULL
);
CREATE INDEX notices_by_due ON notices (due_at);
CREATE INDEX notices_by_channel ON notices (channel_id, incident_id);
