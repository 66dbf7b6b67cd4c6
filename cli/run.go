package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"os/signal"
	"runtime/pprof"
	"sync"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"sluice/app"
	"sluice/app/telemetry"
	"sluice/triggers"
	"sluice/web"
)

const (
	defaultWebAddress = "127.0.0.1:8080"
	// duplicateSignalWindow is the time within which a second signal counts as a duplicate of the first. The timeout
	// command and other wrappers signal both the process and its group.
	duplicateSignalWindow = 100 * time.Millisecond
)

type runFlags struct {
	app               appFlags
	log               logFlags
	listen, busListen addressFlag
	busKey            string
	httpListen        addressFlag
	http              app.HTTPOptions
	grace             durationFlag
	web               web.Options
	cpuProfile        string
}

func newRunCommand(binary *Options) *cobra.Command {
	f := &runFlags{
		listen:     addressFlag{fallback: defaultWebAddress, mayBeOff: true},
		busListen:  addressFlag{fallback: app.DefaultBusAddress},
		httpListen: addressFlag{fallback: app.DefaultHTTPAddress},
		grace:      durationFlag(app.DefaultShutdownTimeout),
	}
	cmd := &cobra.Command{
		Use:   "run [DIR]",
		Short: "Run an app and its web UI, and reload it when its files change",
		Long: `Runs the flows of the app in DIR, or in the current directory. An edit is checked and
then loaded; if it has errors, the running version is kept.

The log goes to standard error, and the web UI's sign-in link to standard output.
$SLUICE_TOKEN, if set, is a bearer token for the API. When a default port is in use, a
free one is used; a port that a flag or variable sets is never replaced.

Ctrl-C or SIGTERM stops receiving and gives the runs --grace to finish; those that are left
are cancelled and their messages released. In ReceiveAndDelete, only parked runs are
cancelled, and their messages are saved in the state directory. A second signal cancels all
runs at once.`,
		Example: `  sluice run shop
  sluice run --profile prod --props secrets/ --listen :8080 --log-format json
  sluice run --set orders.queue=orders-eu`,
		RunE: func(cmd *cobra.Command, args []string) error { return f.run(cmd, parseDirArgument(args)) },
	}
	f.app.registerWithDir(cmd, binary)
	f.log.register(cmd)
	flags := cmd.Flags()
	flags.Var(&f.listen, "listen", "where the web UI, health checks and metrics listen, or off")
	flags.StringVar(&f.web.TLSCert, "tls-cert", "", "serve the web UI over TLS with the certificate in this PEM `FILE`")
	flags.StringVar(&f.web.TLSKey, "tls-key", "", "the certificate's key, a PEM `FILE`")
	flags.StringSliceVar(
		&f.web.Hosts, "host", nil, "a host `NAME` that the web UI also accepts, such as that of an ingress",
	)
	flags.Var(&f.httpListen, "http-listen", "where HttpReceiver triggers listen, if a flow has one")
	flags.StringVar(&f.http.TLSCert, "http-tls-cert", "",
		"serve HttpReceiver triggers over TLS with the certificate in this PEM `FILE`")
	flags.StringVar(&f.http.TLSKey, "http-tls-key", "", "that certificate's key, a PEM `FILE`")
	flags.Var(&f.busListen, "bus-listen", "where the embedded bus listens")
	flags.StringVar(&f.busKey, "bus-key", "", "the `KEY` of the embedded bus, needed to listen beyond loopback")
	flags.Var(&f.grace, "grace", "how long runs get to finish at a stop, pause or reload")
	flags.StringVar(
		&f.cpuProfile, "cpu-profile", "", "write a CPU profile of the whole run to `FILE`, for go tool pprof",
	)
	bindEnvVars(flags, "listen", "host", "http-listen", "bus-listen", "bus-key", "grace")
	cmd.MarkFlagsRequiredTogether("tls-cert", "tls-key")
	cmd.MarkFlagsRequiredTogether("http-tls-cert", "http-tls-key")
	return cmd
}

func (f *runFlags) run(cmd *cobra.Command, dir string) (err error) {
	// Ctrl-C also ends the program that the log is piped to, and the drain must outlive it.
	signal.Ignore(syscall.SIGPIPE)
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, stopSignals()...)
	defer signal.Stop(signals)

	options := f.app.options(dir)
	options.LoadContext = cmd.Context()
	options.BusListen, options.BusKey = f.busListen.value, f.busKey
	options.HTTP = f.http
	options.HTTP.Listen = f.httpListen.value
	options.ShutdownTimeout = max(time.Duration(f.grace), time.Nanosecond)
	options.Log = f.log.logger(cmd.ErrOrStderr())
	tracer, flush, err := telemetry.Tracer(cmd.Context(), f.app.binary.describeVersion(), options.Log)
	if err != nil {
		return err
	}
	defer flush()
	options.Tracer = tracer
	if f.listen.value != addressOff {
		f.web.Runs = &web.Runs{}
		options.Observer = f.web.Runs
	}
	a, err := app.Open(options)
	if err != nil {
		return printLoadErrors(cmd, options.Dir, err)
	}
	defer func() { err = errors.Join(err, a.Close()) }()

	if f.cpuProfile != "" {
		finish, profileErr := profileCPU(f.cpuProfile)
		if profileErr != nil {
			return profileErr
		}
		defer func() { err = errors.Join(err, finish()) }()
	}
	return f.serve(cmd, a, dir, signals)
}

// serve runs the app, its web server and its background tasks. The web server stops last, so that health checks succeed
// while the runs drain.
func (f *runFlags) serve(cmd *cobra.Command, a *app.App, dir string, signals <-chan os.Signal) error {
	var background sync.WaitGroup
	defer background.Wait()
	backgroundCtx, stopBackground := context.WithCancel(context.WithoutCancel(cmd.Context()))
	defer stopBackground()
	stop, beginStop := context.WithCancel(cmd.Context())
	defer beginStop()
	abort, beginAbort := context.WithCancel(backgroundCtx)
	defer beginAbort()

	server, err := f.newWebServer(cmd, a)
	if err != nil {
		return err
	}
	var webErr error
	if server != nil {
		background.Go(func() {
			webErr = server.Serve(backgroundCtx)
			beginStop()
		})
	}
	if err := a.StartBus(stop); err != nil {
		return err
	}
	if server != nil {
		a.Log().Info("web UI listening", "url", server.URL())
		f.web.Announce(server.SignInLink())
	}
	background.Go(func() { tuneGC(backgroundCtx, func() int64 { return a.MemoryUsage().Limit }) })
	background.Go(func() { announceReady(stop, a, f.app.newCommandLine(dir)) })
	background.Go(func() {
		defer beginAbort()
		waitForSecondSignal(backgroundCtx, signals, a.Log())
		if backgroundCtx.Err() == nil {
			signal.Reset(stopSignals()...) // A third signal ends the process at once.
		}
	})

	err = a.Run(stop, abort)
	beginStop() // Run may have failed before any signal.
	stopBackground()
	background.Wait()
	a.Log().Info("stopped")
	return errors.Join(err, webErr)
}

// newWebServer returns nil if --listen is off.
func (f *runFlags) newWebServer(cmd *cobra.Command, a *app.App) (*web.Server, error) {
	if f.listen.value == addressOff {
		return nil, nil
	}
	listener, err := listen(f.listen, a.Log())
	if err != nil {
		return nil, err
	}
	f.web.App = a
	f.web.Token = os.Getenv("SLUICE_TOKEN")
	f.web.Metrics = telemetry.Metrics(func() telemetry.Snapshot { return collectMetrics(a) })
	f.web.Announce = func(link string) { fmt.Fprintf(cmd.OutOrStdout(), "\n  Sign in to the web UI: %s\n\n", link) }
	server, err := web.New(listener, f.web)
	if err != nil {
		return nil, errors.Join(err, listener.Close())
	}
	return server, nil
}

// listen binds the configured address. If there is none, it binds the default, or a free port if that is in use.
func listen(address addressFlag, log *slog.Logger) (net.Listener, error) {
	listener, err := net.Listen("tcp", cmp.Or(address.value, address.fallback))
	if err != nil && address.value == "" {
		log.Info(address.fallback + " is in use; the web UI listens on a free port")
		listener, err = net.Listen("tcp", app.AnyLoopbackPort)
	}
	if err != nil {
		return nil, fmt.Errorf("the web UI cannot listen: %w", err)
	}
	return listener, nil
}

// collectMetrics returns the current values for /metrics.
func collectMetrics(a *app.App) telemetry.Snapshot {
	snapshot := telemetry.Snapshot{
		Flows:   map[string]triggers.Stats{},
		Pools:   map[string]*triggers.Pool{},
		Waiting: map[string]int{},
		Alerts:  a.AlertCounts(),
		Broken:  a.LoadErrors() != nil,
	}
	snapshot.StaleSecrets = a.StaleSecretCount()
	snapshot.History = a.HistoryStats()
	snapshot.DeadLetters = map[string]app.DeadLetterStats{}
	for _, flow := range a.Flows() {
		snapshot.Flows[flow.Name] = flow.Stats
		snapshot.DeadLetters[flow.Name] = a.DeadLetterStats(flow.Name)
	}
	for _, pool := range a.Current().Pools {
		snapshot.Pools[pool.Name] = pool.Pool
	}
	for _, outage := range a.Outages() {
		snapshot.Waiting[outage.Connection] += outage.Waiting
	}
	return snapshot
}

// waitForSecondSignal returns after the second stop signal, or when backgroundCtx is done.
func waitForSecondSignal(backgroundCtx context.Context, signals <-chan os.Signal, log *slog.Logger) {
	var first time.Time
	for {
		select {
		case <-signals:
		case <-backgroundCtx.Done():
			return
		}
		if first.IsZero() {
			first = time.Now()
			log.Info("stopping: runs may finish; signal again to cancel them")
		} else if time.Since(first) > duplicateSignalWindow {
			log.Warn("second signal: cancelling the runs that are left")
			return
		}
	}
}

func profileCPU(name string) (finish func() error, err error) {
	file, err := os.Create(name)
	if err != nil {
		return nil, fmt.Errorf("--cpu-profile: %w", err)
	}
	if err := pprof.StartCPUProfile(file); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return func() error {
		pprof.StopCPUProfile()
		return file.Close()
	}, nil
}
