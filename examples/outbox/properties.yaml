db:
  url: postgres://localhost/shop
  table: sluice_messages
bus:
  # For Azure, set SLUICE_PROP_BUS_CONNECTIONSTRING to your namespace's connection string.
  connectionString: embedded
