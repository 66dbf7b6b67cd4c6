package steps

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"hash/maphash"
	"io"
	"net/http"

	"sluice/flows"
	"sluice/message"
)

// openedStream is the body of one request for a file.
type openedStream struct {
	io.ReadCloser
	contentType string
	// hasNoContent means that there is no file, as after a 204 or a request that a dry run skipped.
	hasNoContent bool
	// isCloseDelimited means that a broken network connection looks like the end of the file.
	isCloseDelimited bool
}

// streamOpener makes one request for a file. ctx governs the stream until it is closed.
type streamOpener func(ctx context.Context, run *flows.Run) (*openedStream, error)

// openStream is the streamOpener of an HTTP request.
func (h *httpRequestBuilder) openStream(ctx context.Context, run *flows.Run) (*openedStream, error) {
	request, err := h.buildRequest(ctx, run)
	if err != nil {
		return nil, err
	}
	if h.skipInDryRun(run, request) {
		return &openedStream{ReadCloser: http.NoBody, hasNoContent: true}, nil
	}
	request.StreamsResponse = true
	response, err := h.send(ctx, run, request)
	if err != nil {
		return nil, err
	}
	if response.Status/100 != 2 {
		parsed := newParsedResponse(response, detectedContent, nil)
		failure := newStatusFailure(run, request, parsed, "")
		failure.Response = run.RedactObject(parsed.result)
		return nil, failure
	}
	stream := &openedStream{
		ReadCloser:       response.Stream,
		contentType:      response.Header.Get("Content-Type"),
		hasNoContent:     response.Status == http.StatusNoContent,
		isCloseDelimited: response.IsCloseDelimited,
	}
	if response.Stream == nil {
		stream.ReadCloser = io.NopCloser(bytes.NewReader(response.Body))
	}
	return stream, nil
}

// download reads one file through as many requests as it takes. A server may drop the connection of a consumer that
// is slow or parked, and a new delivery would repeat every record. So after a break the file is requested again, under
// the step's retries and circuit breaker, and the bytes that were already read are compared and skipped.
//
// Read returns io.EOF only at the real end of the file. It must be called on the goroutine of run.
type download struct {
	// ctx is that of the step.
	ctx  context.Context
	run  *flows.Run
	open streamOpener
	// reason is that of a failure to read.
	reason string

	stream      *openedStream
	reader      *bufio.Reader
	closeStream func()
	// offset counts the bytes that Read has returned, and hash is their hash.
	offset int64
	hash   maphash.Hash
	// isEndConfirmed is set if the latest request ended exactly at offset.
	isEndConfirmed bool
	// failure is the error that ended the download.
	failure error
}

// startDownload makes the first request. The step must use Compiler.WrapRequests, and must close the download.
func startDownload(ctx context.Context, run *flows.Run, open streamOpener, reason string) (*download, error) {
	d := &download{ctx: ctx, run: run, open: open, reason: reason, closeStream: func() {}}
	return d, d.connect()
}

func (d *download) close() { d.closeStream() }

func (d *download) Read(buffer []byte) (int, error) {
	for d.failure == nil {
		count, err := d.reader.Read(buffer)
		d.offset += int64(count)
		_, _ = d.hash.Write(buffer[:count]) // It never fails.
		isEnd := err == io.EOF              // An error that wraps io.EOF is a failure, not the end.
		switch {
		case err == nil, isEnd && (!d.stream.isCloseDelimited || d.isEndConfirmed):
			return count, err
		case isEnd && d.run.SendsOnce():
			d.failure = d.newReadFailure(errors.New("the response has no Content-Length or chunks, so its end " +
				"cannot be confirmed with retry: 1"))
		case d.run.SendsOnce(), d.ctx.Err() != nil:
			d.failure = d.newReadFailure(err)
		default:
			d.failure = d.connect()
		}
		if count > 0 {
			return count, d.failure
		}
	}
	return 0, d.failure
}

func (d *download) newReadFailure(cause error) error {
	return &message.Failure{Reason: d.reason, Err: fmt.Errorf("the download broke after %d bytes: %w", d.offset, cause)}
}

// connect makes requests until one has a byte at the current offset, or ends there.
func (d *download) connect() error {
	d.closeStream()
	d.reader = nil
	hasChanged := false
	_, err := d.run.Request(d.ctx, func(ctx context.Context, _ *flows.Run) (_ any, err error) {
		hasChanged, err = d.attemptConnect(ctx)
		return nil, err
	})
	switch {
	case err != nil:
		return message.Classify(err)
	case hasChanged:
		return d.newReadFailure(errors.New("the file has changed since"))
	case d.reader == nil:
		// The runtime has replayed the result of a run that a pause or a reload interrupted.
		return d.newReadFailure(errors.New("the run was interrupted, and retry: 1 allows no second request"))
	}
	return nil
}

func (d *download) attemptConnect(attemptCtx context.Context) (hasChanged bool, err error) {
	// The stream outlives the attempt, but not the step.
	streamCtx, cancel := context.WithCancel(context.WithoutCancel(attemptCtx))
	detachFromAttempt := context.AfterFunc(attemptCtx, cancel)
	defer detachFromAttempt()
	stream, err := d.open(streamCtx, d.run)
	if err != nil {
		cancel()
		return false, err
	}
	detachFromStep := context.AfterFunc(d.ctx, cancel)
	d.closeStream = func() {
		d.closeStream = func() {}
		detachFromStep()
		cancel()
		_ = stream.Close() // A close error cannot affect what was read.
	}

	reader := bufio.NewReader(stream)
	var skipped maphash.Hash
	skipped.SetSeed(d.hash.Seed())
	if _, err = io.CopyN(&skipped, reader, d.offset); err == nil {
		hasChanged = skipped.Sum64() != d.hash.Sum64()
		_, err = reader.Peek(1)
		d.isEndConfirmed = err == io.EOF //nolint:errorlint // See Read.
		if d.isEndConfirmed {
			err = nil
		}
	} else if err == io.EOF { //nolint:errorlint // See Read.
		err = errors.New("the file is now shorter than that")
	}
	if err == nil {
		err = attemptCtx.Err()
	}
	if err != nil {
		d.closeStream()
		return false, d.newReadFailure(err)
	}
	d.stream, d.reader = stream, reader
	return hasChanged, nil
}
