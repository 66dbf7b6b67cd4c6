package httpreceiver

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/net/netutil"

	"sluice/message/memory"
)

// The limits of the listener, which docs/webhooks.md states.
const (
	maxConnections    = 4096
	maxHeaderBytes    = 32 << 10
	readHeaderTimeout = 10 * time.Second
	readTimeout       = time.Minute
	writeTimeout      = 30 * time.Second
	// idleTimeout exceeds the 60 s of common proxies, so that they never reuse a connection that is being closed.
	idleTimeout = 75 * time.Second
	// maxWait is the longest that a request waits for its flow to start, and then for a concurrency slot.
	maxWait = 5 * time.Second
	// closeTimeout is how long the last responses may take once every run has ended.
	closeTimeout = 2 * time.Second
)

// Server is the HTTP listener of one app. It outlives the versions of the app's flows, so a reload closes no connection
// and rejects no request. Its methods are safe for concurrent use.
type Server struct {
	log    *slog.Logger
	mux    atomic.Pointer[http.ServeMux]
	bodies bodyBudget

	mu sync.Mutex
	// routes and versions are keyed by pattern, so that a request finds its flow even if that has been renamed.
	routes   map[string]Route
	versions map[string]*version
	// runners is keyed by flow.
	runners    map[string]*runner
	isStopping bool
	// changed is closed and replaced whenever routes, versions or isStopping change.
	changed chan struct{}
}

// NewServer returns a server without routes.
func NewServer(log *slog.Logger) *Server {
	s := &Server{log: log, versions: map[string]*version{}, runners: map[string]*runner{}, changed: make(chan struct{})}
	s.SetRoutes(nil)
	return s
}

// SetRoutes replaces all routes at once. They must be valid and free of conflicts. A request for a route that is not
// paused waits until the flow's runner has started.
func (s *Server) SetRoutes(routes []Route) {
	mux := http.NewServeMux()
	byPattern := make(map[string]Route, len(routes))
	for _, route := range routes {
		pattern := route.Settings.formatPattern()
		byPattern[pattern] = route
		mux.HandleFunc(pattern, s.serveRoute)
	}
	s.updateState(func() {
		s.routes = byPattern
		s.mux.Store(mux)
	})
}

// RejectRequests makes the server respond with 503 to every request whose run has not started.
func (s *Server) RejectRequests() {
	s.updateState(func() { s.isStopping = true })
}

// updateState calls change under s.mu, and wakes the requests that wait for a version.
func (s *Server) updateState(change func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change()
	close(s.changed)
	s.changed = make(chan struct{})
}

// Serve handles the listener's connections until ctx ends, and closes it. The request bodies count against budget.
// tlsConfig may be nil. Serve may be called once.
func (s *Server) Serve(ctx context.Context, listener net.Listener, tlsConfig *tls.Config, budget *memory.Budget) error {
	s.bodies.share = budget.NewBodyShare()
	listener = netutil.LimitListener(listener, maxConnections)
	if tlsConfig != nil {
		// HTTP/2 is not offered, so maxConnections also limits the requests in flight.
		listener = tls.NewListener(listener, tlsConfig)
	}
	server := &http.Server{
		Handler:           s,
		ReadHeaderTimeout: readHeaderTimeout,
		ReadTimeout:       readTimeout,
		IdleTimeout:       idleTimeout,
		MaxHeaderBytes:    maxHeaderBytes,
		ErrorLog:          slog.NewLogLogger(s.log.Handler(), slog.LevelDebug),
	}
	serveErrors := make(chan error, 1)
	go func() { serveErrors <- server.Serve(listener) }()
	select {
	case err := <-serveErrors:
		return errors.Join(err, server.Close())
	case <-ctx.Done():
	}
	closeCtx, cancel := context.WithTimeout(context.WithoutCancel(ctx), closeTimeout)
	defer cancel()
	if server.Shutdown(closeCtx) != nil {
		_ = server.Close() // The remaining clients have no run, so they lose nothing.
	}
	if err := <-serveErrors; !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}

// ServeHTTP implements http.Handler.
func (s *Server) ServeHTTP(writer http.ResponseWriter, request *http.Request) {
	serveMux(s.mux.Load(), writer, request)
	setWriteDeadline(writer) // A short response is written only after this method returns.
}

func (s *Server) serveRoute(writer http.ResponseWriter, request *http.Request) {
	x := exchange{request: request, budget: &s.bodies}
	defer x.releaseBody()
	v, rejected := s.authenticateRequest(&x)
	if rejected == nil {
		// The version is released first, so that a client that reads slowly cannot delay a shutdown.
		result := v.runAndRelease(&x)
		if rejected = result.rejected; rejected == nil {
			v.runner.countResponse(result.response.Status)
			writeResponse(writer, result.response, result.requestID)
			return
		}
	}
	s.recordRejection(request, rejected)
	writeResponse(writer, rejected.toResponse(), "")
}

// authenticateRequest returns the retained version that has authenticated the request. No version is retained while the
// body is read, so that a client that has not authenticated cannot delay a reload or a shutdown.
func (s *Server) authenticateRequest(x *exchange) (*version, *rejection) {
	for {
		v, rejected := s.waitForVersion(x.request)
		if rejected == nil {
			rejected = x.authenticateAndReadBody(v.endpoint, time.Now())
		}
		if rejected != nil {
			return nil, rejected
		}
		if s.retainIfCurrent(v) {
			return v, nil
		}
	}
}

func (s *Server) retainIfCurrent(v *version) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	isCurrent := s.versions[v.pattern] == v
	if isCurrent {
		v.requests.Add(1)
	}
	return isCurrent
}

func (s *Server) waitForVersion(request *http.Request) (*version, *rejection) {
	var timeout <-chan time.Time
	for {
		s.mu.Lock()
		route, isRouted := s.routes[request.Pattern]
		v, isStopping, changed := s.versions[request.Pattern], s.isStopping, s.changed
		s.mu.Unlock()
		switch {
		case isStopping:
			return nil, newUnavailableRejection("the app is stopping")
		case !isRouted:
			return nil, newUnavailableRejection("a reload has removed the route")
		case route.IsPaused:
			return nil, newUnavailableRejection("the flow is paused")
		case v != nil:
			return v, nil
		case timeout == nil:
			timeout = time.After(maxWait)
		}
		select {
		case <-changed:
		case <-timeout:
			return nil, newUnavailableRejection("the flow has not started")
		}
	}
}

// recordRejection counts and logs a request that had no run. It logs the route and not the URL, which may carry a key.
func (s *Server) recordRejection(request *http.Request, rejected *rejection) {
	s.mu.Lock()
	r := s.runners[s.routes[request.Pattern].Flow]
	s.mu.Unlock()
	if r == nil {
		return
	}
	r.countResponse(rejected.status)
	r.log.Write(slog.LevelWarn, "request rejected", "status", rejected.status,
		"cause", cmp.Or(rejected.cause, rejected.text), "remote_address", request.RemoteAddr)
}
