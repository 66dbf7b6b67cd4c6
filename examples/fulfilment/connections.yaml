# yaml-language-server: $schema=../../schema/editor/connections.json
bus:
  type: servicebus
  connectionString: ${{ props.bus.connectionString }}
crm:
  type: http
  baseUrl: ${{ props.crm.url }}
  oauth2:
    tokenUrl: ${{ props.crm.tokenUrl }}
    clientId: ${{ props.crm.clientId }}
    clientSecret: ${{ props.crm.clientSecret }}
    scopes: [customers.read]
db:
  type: postgres
  url: ${{ props.db.url }}
