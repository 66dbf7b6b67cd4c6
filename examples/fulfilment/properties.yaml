bus:
  connectionString: embedded
orders:
  queue: orders
  topic: order-events
crm:
  url: http://127.0.0.1:9000/api
  tokenUrl: http://127.0.0.1:9000/token
  clientId: fulfilment-dev
  clientSecret: dev-only-secret
db:
  url: postgres://postgres@127.0.0.1:5432/postgres?sslmode=disable
