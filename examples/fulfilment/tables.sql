create table if not exists orders (
    id          numeric primary key,
    customer_id text    not null,
    tier        text    not null,
    cents       bigint  not null
);
