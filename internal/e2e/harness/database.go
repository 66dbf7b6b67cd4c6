package harness

import (
	"context"
	"crypto/rand"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"

	"sluice/internal/testenv"
)

// Database is a schema on the shared PostgreSQL server that belongs to one test.
type Database struct {
	t      *testing.T
	Schema string
	// URL connects with the schema as its search path.
	URL  string
	conn *pgx.Conn
}

// NewDatabase creates a schema, runs setupSQL in it, and drops it when the test ends.
func NewDatabase(t *testing.T, setupSQL string) *Database {
	server := testenv.PostgresURL(t)
	schema := "e2e_" + strings.ToLower(rand.Text())
	db := &Database{t: t, Schema: schema, URL: server + "&search_path=" + schema}
	if !strings.Contains(server, "?") {
		db.URL = server + "?search_path=" + schema
	}
	var err error
	db.conn, err = pgx.Connect(t.Context(), db.URL)
	db.assertNoError(err)
	db.Exec("create schema " + schema + "; " + setupSQL)
	t.Cleanup(func() {
		db.Exec("drop schema " + schema + " cascade")
		db.conn.Close(context.Background())
	})
	return db
}

// Exec runs statements, and fails the test on an error.
func (db *Database) Exec(statements string) {
	db.t.Helper()
	_, err := db.conn.Exec(context.Background(), statements)
	db.assertNoError(err)
}

// QueryStrings runs a query that returns one text column.
func (db *Database) QueryStrings(query string) []string {
	db.t.Helper()
	rows, err := db.conn.Query(db.t.Context(), query)
	db.assertNoError(err)
	values, err := pgx.CollectRows(rows, pgx.RowTo[string])
	db.assertNoError(err)
	return values
}

func (db *Database) assertNoError(err error) {
	db.t.Helper()
	if err != nil {
		db.t.Fatal(err)
	}
}
