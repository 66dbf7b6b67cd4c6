-- A queue table as version 1 made it. Never edit this file: later versions must still open it.
create table sluice_messages (
    queue                   text collate "C" not null check (length(queue) between 1 and 260),
    body                    text check (octet_length(body) <= 33554432),
    binary_body             bytea check (octet_length(binary_body) <= 33554432),
    message_id              text default gen_random_uuid(),
    session_id              text collate "C" check (length(session_id) <= 128),
    content_type            text,
    correlation_id          text,
    label                   text,
    partition_key           text,
    reply_to                text,
    reply_to_session_id     text,
    to_address              text,
    custom_properties       json check (json_typeof(custom_properties) = 'object'),
    custom_property_types   json,
    scheduled_at            timestamptz check (isfinite(scheduled_at)),
    expires_at              timestamptz,
    check (body is null or binary_body is null),

    sequence_number         bigint generated always as identity primary key,
    enqueued_at             timestamptz not null default now() check (isfinite(enqueued_at)),
    delivery_count          integer not null default 0,
    locked_until            timestamptz,
    lock_token              bigint,
    dead_letter_reason      text,
    dead_letter_description text,
    lane                    text collate "C" not null generated always as (
        case
            when dead_letter_reason is not null then 'dead'
            when scheduled_at is not null then 'scheduled'
            when session_id <> '' then 'session:' || session_id
            else 'ready'
        end) stored
) with (autovacuum_vacuum_scale_factor = 0.02, autovacuum_vacuum_cost_delay = 0);

create index sluice_messages_lanes on sluice_messages (queue, lane, (sequence_number + 0));
create index sluice_messages_schedule on sluice_messages (queue, scheduled_at, sequence_number) where lane = 'scheduled';
create unique index sluice_messages_turns on sluice_messages ((length(queue)::text || queue || lane)) where locked_until is not null and lane > 'session:';

create or replace function sluice_messages_notify() returns trigger language plpgsql as $$
begin
    perform pg_notify('sluice_messages', queue) from (select distinct queue from added) as queues;
    return null;
end $$;
create trigger wake_receivers after insert on sluice_messages
    referencing new table as added for each statement execute function sluice_messages_notify();

comment on table sluice_messages is 'Sluice queues, version 1';

insert into sluice_messages (queue, body, message_id, custom_properties, custom_property_types) values ('orders', '{"id":1}', 'm1', '{"n":7}', '{"n":"int32"}');
insert into sluice_messages (queue, binary_body) values ('orders', '\x1f8b00');
insert into sluice_messages (queue, body, session_id, delivery_count, locked_until, lock_token) values ('orders', 'a1', 'a', 2, '2020-01-01Z', 42);
insert into sluice_messages (queue, body, session_id) values ('orders', 'a2', 'a');
insert into sluice_messages (queue, body, scheduled_at) values ('orders', 'later', '2999-01-01Z');
insert into sluice_messages (queue, body, dead_letter_reason) values ('orders', 'bad', 'InvalidBody');
