bus:
  connectionString: embedded
