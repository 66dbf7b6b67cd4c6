bus:
  # For Azure, set SLUICE_PROP_BUS_CONNECTIONSTRING to your namespace's connection string.
  connectionString: embedded
orders:
  queue: orders
  limit: 1000
  countries: [DE, FR, GB, NL, US]
