-- What the application does: the order and its event are committed together, or neither is.
create table if not exists orders (id bigint generated always as identity primary key, total numeric not null);

begin;
with placed as (insert into orders (total) values (19.99) returning *)
insert into sluice_messages (queue, session_id, label, content_type, body)
select 'outbox', id, 'OrderPlaced', 'application/json', json_build_object('order', id, 'total', total) from placed;
commit;
