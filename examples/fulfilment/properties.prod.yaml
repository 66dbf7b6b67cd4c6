# Null makes a property required, so production cannot start with a developer's value.
bus:
  connectionString: null
crm:
  url: https://crm.example.com/api
  tokenUrl: https://login.example.com/oauth2/token
  clientId: fulfilment
  clientSecret: null
db:
  url: null
