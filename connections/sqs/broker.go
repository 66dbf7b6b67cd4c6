package sqs

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"path"
	"strings"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/sqs"

	"sluice/connections"
	"sluice/internal/logsampler"
	"sluice/message"
)

// callTimeout is how long a call may make no progress, beyond the wait of a long poll.
const callTimeout = 10 * time.Second

type broker struct {
	connections.UnimplementedBroker
	settings  Settings
	transport *http.Transport
	log       *slog.Logger
	// warnedQueues contains the queues whose lack of a redrive policy has been logged.
	warnedQueues sync.Map
	// requeueLog is sampled, because a whole backlog can be requeued at once.
	requeueLog *logsampler.Logger

	mu     sync.Mutex
	client *sqs.Client
	queues map[string]*queue
	closed bool
}

func newBroker(s Settings, roots *x509.CertPool, log *slog.Logger) *broker {
	transport := awshttp.NewBuildableClient().GetTransport()
	// The SDK keeps 10 idle connections, so a busy flow would need a TLS handshake for most calls.
	transport.MaxIdleConns, transport.MaxIdleConnsPerHost = 128, 128
	transport.TLSClientConfig.RootCAs = roots
	return &broker{
		settings: s, transport: transport, log: log, requeueLog: logsampler.New(log), queues: map[string]*queue{},
	}
}

// getClient returns the client. It reads the AWS configuration files on first use, so that an
// app can be checked on a machine that has none.
func (b *broker) getClient(ctx context.Context) (*sqs.Client, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.client != nil {
		return b.client, nil
	}
	s := &b.settings
	account := aws.Config{Region: s.region()}
	if s.AccessKeyID != "" {
		account.Credentials = credentials.NewStaticCredentialsProvider(
			strings.TrimSpace(s.AccessKeyID),
			strings.TrimSpace(s.SecretAccessKey.Reveal()),
			strings.TrimSpace(s.SessionToken.Reveal()),
		)
	} else {
		profile := config.WithSharedConfigProfile(strings.TrimSpace(s.Profile))
		var err error
		if account, err = config.LoadDefaultConfig(ctx, config.WithRegion(s.region()), profile); err != nil {
			return nil, message.Unreachable(message.ReasonSendError, fmt.Errorf("read the AWS configuration: %w", err))
		}
	}
	if account.Region == "" {
		return nil, message.Unreachable(message.ReasonSendError,
			errors.New("no AWS region is known; set the connection's region"))
	}
	b.client = sqs.NewFromConfig(account, func(o *sqs.Options) {
		// The SDK must not retry, because the pump and the flow have their own retries.
		o.Retryer, o.RetryMaxAttempts = aws.NopRetryer{}, 0
		o.HTTPClient = httpClient{b.transport}
		if endpoint := strings.TrimSpace(s.Endpoint); endpoint != "" {
			o.BaseEndpoint = &endpoint
		}
	})
	return b.client, nil
}

// httpClient follows no redirect.
type httpClient struct{ transport *http.Transport }

func (c httpClient) Do(request *http.Request) (*http.Response, error) {
	// The SDK closes the body as soon as the reply begins, and its WriteTo then fails. If the
	// reply is quick, net/http has yet to call that, and closes the connection in the middle of the reply.
	onProgress, _ := request.Context().Value(progressKey{}).(func())
	if request.Body != nil {
		request.Body = progressReader{request.Body, onProgress}
	}
	response, err := c.transport.RoundTrip(request)
	if err == nil {
		response.Body = progressReader{response.Body, onProgress}
	}
	return response, err
}

// call makes one call of the API, in bounded time, and classifies its error.
func call[In, Out any](
	ctx context.Context,
	b *broker,
	wait time.Duration,
	operation func(*sqs.Client, context.Context, In, ...func(*sqs.Options)) (Out, error),
	input In,
) (output Out, err error) {
	ctx, cancel := withProgressTimeout(ctx, wait+callTimeout)
	defer cancel()
	client, err := b.getClient(ctx)
	if err != nil {
		return output, err
	}
	if output, err = operation(client, ctx, input); err == nil {
		return output, nil
	}
	if ctx.Err() != nil {
		// The fault that stalled this connection has probably stalled the idle ones too.
		b.transport.CloseIdleConnections()
	}
	err = classify(err)
	if errors.Is(context.Cause(ctx), errNoProgress) {
		failure := message.Classify(err)
		failure.Err = errNoProgress
		return output, failure
	}
	return output, err
}

// Check verifies the credentials by listing queues. A policy that allows only some queues denies the listing, which
// still shows that the credentials are valid.
func (b *broker) Check(ctx context.Context) error {
	_, err := call(ctx, b, 0, (*sqs.Client).ListQueues, &sqs.ListQueuesInput{MaxResults: aws.Int32(1)})
	if apiErr, ok := errors.AsType[*apiError](err); ok && apiErr.code == "AccessDenied" {
		return nil
	}
	return err
}

func (b *broker) Close(context.Context) error {
	b.mu.Lock()
	queues := b.queues
	b.queues, b.closed = nil, true
	b.mu.Unlock()
	for _, q := range queues {
		q.close()
	}
	b.requeueLog.Flush()
	b.transport.CloseIdleConnections()
	return nil
}

// List returns the account's queues.
func (b *broker) List(ctx context.Context) (sources []connections.Source, err error) {
	// Without MaxResults, SQS stops at 1,000 and gives no token.
	input := &sqs.ListQueuesInput{MaxResults: aws.Int32(1000)}
	for {
		page, err := call(ctx, b, 0, (*sqs.Client).ListQueues, input)
		if err != nil {
			return nil, err
		}
		for _, address := range page.QueueUrls {
			sources = append(sources, connections.Source{Queue: path.Base(address)})
		}
		input.NextToken = page.NextToken
		if aws.ToString(page.NextToken) == "" {
			return sources, nil
		}
	}
}

// Count returns SQS's approximate counts. Active includes messages in flight, and
// DeadLetters counts every message in the redrive queue, whichever queue it came from.
func (b *broker) Count(ctx context.Context, source connections.Source) (connections.Counts, error) {
	_, described, err := b.describe(ctx, source.Queue, 0)
	if err != nil {
		return connections.Counts{}, err
	}
	counts := connections.Counts{Active: described.messages, Scheduled: described.delayed}
	if described.redriveTo != "" {
		var dead attributes
		_, dead, err = b.describe(ctx, described.redriveTo, 0)
		counts.DeadLetters = dead.messages
	}
	return counts, err
}

// CheckDestination finds the queue.
func (b *broker) CheckDestination(ctx context.Context, to connections.Destination) error {
	_, err := b.queue(ctx, to.Name)
	return err
}

// DetectsDuplicates is true of FIFO queues.
func (b *broker) DetectsDuplicates(_ context.Context, to connections.Destination) (bool, error) {
	return isFIFO(to.Name), nil
}
