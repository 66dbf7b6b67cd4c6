package postgres_test

import (
	"bytes"
	"context"
	"crypto/rand"
	"net/url"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"sluice/connections"
	"sluice/connections/postgres"
	"sluice/internal/testenv"
	"sluice/message"
)

// runDirectAndPooled runs test with a direct connection and through PgBouncer. Each
// gets the URL of a new database, whose time zone is Asia/Tokyo.
func runDirectAndPooled(t *testing.T, test func(t *testing.T, address string)) {
	t.Parallel()
	servers := map[string]func(testing.TB) string{"direct": testenv.PostgresURL, "PgBouncer": testenv.PgBouncerURL}
	for name, serverURL := range servers {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, createDatabase(t, serverURL(t)))
		})
	}
}

// createDatabase returns serverURL with a new database. PgBouncer rejects the search_path that createSchema uses.
func createDatabase(t *testing.T, serverURL string) string {
	address, err := url.Parse(serverURL)
	if err != nil {
		t.Fatal(err)
	}
	name := "test_" + strings.ToLower(rand.Text())
	admin := connect(t, testenv.PostgresURL(t), nil)
	execute(t, admin, "create database "+name)
	t.Cleanup(func() { execute(t, admin, "drop database "+name+" with (force)") })
	execute(t, admin, "alter database "+name+" set timezone = 'Asia/Tokyo'")
	address.Path = "/" + name
	return address.String()
}

func TestConcurrentStepsAndQueues(t *testing.T) {
	runDirectAndPooled(t, func(t *testing.T, address string) {
		const workerCount, messagesPerWorker = 8, 10
		db := connect(t, address, nil)
		execute(t, db, "create table orders (id int primary key)")
		receiver := openReceiver(t, db, orders)
		var workers sync.WaitGroup
		for worker := range workerCount {
			workers.Go(func() {
				for index := range messagesPerWorker {
					id := strconv.Itoa(worker*messagesPerWorker + index)
					_, err := db.Execute(t.Context(), []connections.Statement{
						{Query: "insert into orders values ($1) returning id", Arguments: []any{id}},
						{Query: "select count(*) from orders"},
					})
					if err == nil {
						err = db.Send(t.Context(), toOrders, &message.Message{Body: []byte(id)})
					}
					if err != nil {
						t.Error(err)
					}
				}
			})
		}
		workers.Wait()

		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		for completedCount := 0; completedCount < workerCount*messagesPerWorker; {
			deliveries, err := receiver.Receive(ctx, 7)
			if err != nil {
				t.Fatalf("after %d messages: %v", completedCount, err)
			}
			for _, delivery := range deliveries {
				if _, err := delivery.Lock.Renew(ctx); err != nil {
					t.Fatal(err)
				}
				result := execute(t, db, "delete from orders where id = $1", string(delivery.Message.Body))
				if result.RowsAffected != 1 {
					t.Errorf("message %s matched %d rows", delivery.Message.Body, result.RowsAffected)
				}
				settle(t, delivery, message.Complete)
				completedCount++
			}
		}
		if counts, err := db.Count(ctx, orders); err != nil || counts != (connections.Counts{}) {
			t.Errorf("the queue has %+v, %v", counts, err)
		}
	})
}

func TestOnlyADirectConnectionKeepsSessionState(t *testing.T) {
	runDirectAndPooled(t, func(t *testing.T, address string) {
		db := connect(t, address, func(s *postgres.Settings) { s.MaxConnections = 1 })
		openReceiver(t, db, orders)
		isPooled := strings.HasSuffix(t.Name(), "PgBouncer")
		for range 10 { // PgBouncer gives each query the next of its server connections.
			const query = `select (select count(*) from pg_prepared_statements) + count(*) from pg_listening_channels()`
			if stateCount := queryValue(t, db, query); (stateCount == int64(0)) != isPooled {
				t.Fatalf("the server has %d named statements and channels", stateCount)
			}
		}
	})
}

func TestAnInsertWakesAReceiver(t *testing.T) {
	runDirectAndPooled(t, func(t *testing.T, address string) {
		db := connect(t, address, nil)
		wakeups := postgres.WakeupsOf(openReceiver(t, db, orders))
		timeout := time.After(time.Minute)
		// The listener starts in the background, so it may miss the first inserts.
		for wakeupCount := 0; wakeupCount < 2; {
			execute(t, db, "insert into sluice_messages (queue) values ('orders')")
			select {
			case <-wakeups:
				wakeupCount++
			case <-time.After(100 * time.Millisecond):
			case <-timeout:
				t.Fatalf("the receiver was woken %d times", wakeupCount)
			}
		}
	})
}

// PgBouncer 1.18 crashes if a database is dropped while a cancel request for it is in flight. This test is
// not parallel, because it reads the stacks of all goroutines.
func TestCloseWaitsForTheCancelRequestOfTheListener(t *testing.T) {
	address := createDatabase(t, testenv.PgBouncerURL(t))
	db, observer := connect(t, address, nil), connect(t, address, nil)
	openReceiver(t, db, orders)
	connectApplication(t, address)("begin; lock table sluice_messages")
	const countBlockedPolls = `select count(*) from pg_stat_activity
		where datname = current_database() and wait_event_type = 'Lock' and query like '%max(sequence_number)%'`
	for deadline := time.Now().Add(time.Minute); queryValue(t, observer, countBlockedPolls) == int64(0); {
		if time.Now().After(deadline) {
			t.Fatal("the listener's query never waited for the lock")
		}
	}

	if err := db.Close(t.Context()); err != nil {
		t.Fatal(err)
	}
	stacks := make([]byte, 1<<20)
	if stacks = stacks[:runtime.Stack(stacks, true)]; bytes.Contains(stacks, []byte("(*PgConn).CancelRequest(")) {
		t.Errorf("a cancel request is in flight after Close:\n%s", stacks)
	}
}

func TestProceduresMayCommit(t *testing.T) {
	runDirectAndPooled(t, func(t *testing.T, address string) {
		db := connect(t, address, func(s *postgres.Settings) { s.MaxConnections = 1 })
		execute(t, db, "create table log (n int)")
		for _, c := range []struct{ parameters, body, call, wantRows string }{
			{"n int", "", "call p($1)", "[]"},
			{"inout n int", "n = n + 1;", "call p($1)", `[{"n":2}]`},
			{"n int, out z text, out a int[]", "z = 'x'; a = array[n];",
				"CALL p($1, null, null)", `[{"z":"x","a":[1]}]`},
			{"n int, inout r int default 0", "r = 5;", "-- note\n /* a /* b */ */ call p(n => $1);", `[{"r":5}]`},
			{"inout n int", "insert into log values (9); rollback;", "\n\tcall p($1)", `[{"n":1}]`},
		} {
			execute(t, db, "create procedure p("+c.parameters+") language plpgsql as "+
				"$$ begin insert into log values (n); commit; "+c.body+" end $$")
			for range 2 {
				rows, _ := message.Text(append([]any{}, execute(t, db, c.call, int64(1)).Rows...))
				if rows != c.wantRows {
					t.Errorf("%s returned %s, want %s", c.call, rows, c.wantRows)
				}
			}
			if count := execute(t, db, "delete from log").RowsAffected; count != 2 {
				t.Errorf("two runs of %s committed %d rows", c.call, count)
			}
			execute(t, db, "drop procedure p")
		}

		execute(t, db, `create procedure divide(inout n int) language plpgsql as
			$$ begin insert into log values (n); commit; n = 1 / n; end $$`)
		call := connections.Statement{Query: "call divide($1)", Arguments: []any{int64(0)}}
		execute(t, db, call.Query, int64(1))
		if _, err := db.Execute(t.Context(), []connections.Statement{call}); !message.Classify(err).Permanent {
			t.Errorf("a division by zero gave %v", err)
		}
		_, err := db.Execute(t.Context(), []connections.Statement{{Query: "select 1"}, call})
		if err == nil || !strings.Contains(err.Error(), "must be the only query") {
			t.Errorf("a commit in a list gave %v", err)
		}
		if count := queryValue(t, db, "select count(*) from log where n = 0"); count != int64(1) {
			t.Errorf("a procedure that failed after its commit ran %d times", count)
		}
	})
}
