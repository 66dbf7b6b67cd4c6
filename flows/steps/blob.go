package steps

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"

	"sluice/connections"
	"sluice/flows"
	"sluice/message"
	"sluice/settings"
	"sluice/settings/yamlfile"
)

// Blob is the blob step.
func Blob() flows.Kind {
	return flows.Kind{
		Name: "blob",
		Doc:  "Reads, writes, deletes or lists blobs through a storage connection. Give one of the four.",
		Result: "For read and write: `name`, `contentType`, `size`, `etag`, `lastModified` and `metadata`; read adds " +
			"`body`. For delete: `existed`. For list: `blobs` and `continuation`",
		New: func() flows.StepConfig { return &blobStep{} },
	}
}

type blobStep struct {
	Node       *yamlfile.Node `yaml:",node"`
	Connection string         `yaml:"connection" required:"true" doc:"A storage connection."`
	Read       *blobRead      `yaml:"read" doc:"Reads a blob into memory. For a large one, use split."`
	Write      *blobWrite     `yaml:"write" doc:"Creates or replaces a blob."`
	Delete     *blobDelete    `yaml:"delete" doc:"Deletes a blob. One that is missing is not an error."`
	List       *blobList      `yaml:"list" doc:"Lists blobs in the order of their names."`
}

func (s *blobStep) Compile(c *flows.Compiler) flows.Action {
	connection := findBlobStore(c, s.Connection, s.Node.At("connection"))
	return compileStorageOperation(c, s.Node, connection, []string{"read", "write", "delete", "list"},
		[]storageOperation{toOperation(s.Read), toOperation(s.Write), toOperation(s.Delete), toOperation(s.List)})
}

func findBlobStore(c *flows.Compiler, name string, at *yamlfile.Node) flows.Connection {
	return findStorage(c, name, at, connections.StorageSettings.CheckBlobEndpoint)
}

// blobAddressFields declares the blob that a step uses.
type blobAddressFields struct {
	Container flows.Template `yaml:"container" required:"true" doc:"The container."`
	Name      flows.Template `yaml:"name" required:"true" doc:"The blob's name. It may contain slashes, but no segment such as .. that leads elsewhere."`
}

func (f blobAddressFields) compile(c *flows.Compiler) typedField[connections.BlobAddress] {
	container := compileText(c, "container", f.Container, connections.ValidateContainerName)
	name := compileText(c, "name", f.Name, connections.ValidateBlobName)
	return func(run *flows.Run) (address connections.BlobAddress, err error) {
		if address.Container, err = container(run); err != nil {
			return address, err
		}
		address.Name, err = name(run)
		return address, err
	}
}

// formatEndpoint returns the operation and the blob as the flow writes them.
func (f blobAddressFields) formatEndpoint(operation string) string {
	return operation + " " + f.Container.Source() + "/" + f.Name.Source()
}

var blobPropertyNames = []string{"name", "contentType", "size", "etag", "lastModified", "metadata"}

func convertBlobProperties(properties connections.BlobProperties) *message.Object {
	metadata := message.NewObject(len(properties.Metadata))
	for _, name := range slices.Sorted(maps.Keys(properties.Metadata)) {
		metadata.Set(name, properties.Metadata[name])
	}
	return message.ObjectOf("name", properties.Name, "contentType", properties.ContentType, "size", properties.Size,
		"etag", properties.ETag, "lastModified", properties.LastModified, "metadata", metadata)
}

// maxBlobReadSize is the upper bound of maxSize, in bytes.
const maxBlobReadSize = 1 << 30

type blobRead struct {
	Node     *yamlfile.Node    `yaml:",node"`
	Address  blobAddressFields `yaml:",inline"`
	Format   contentFormat     `yaml:"format" enum:"json,xml,text,bytes" doc:"How to read the content. By default, as the http step reads a response of that content type."`
	Optional bool              `yaml:"optional" default:"false" doc:"If the blob does not exist, return null in every field instead of failing."`
	MaxSize  settings.ByteSize `yaml:"maxSize" default:"32MiB" doc:"The largest blob to read."`
}

func (r *blobRead) compile(c *flows.Compiler, connection flows.Connection) flows.Action {
	evaluateAddress := r.Address.compile(c)
	c.SetEndpoint(connection, r.Address.formatEndpoint("read"))
	fields := append(slices.Clip(blobPropertyNames), "body")
	c.SetResultFields(fields)
	if r.MaxSize > maxBlobReadSize {
		c.Report.Errorf(r.Node.At("maxSize"), "invalid-value", "maxSize must be at most 1GiB")
	}
	absent := message.NewObject(len(fields))
	for _, name := range fields {
		absent.Set(name, nil)
	}
	return func(ctx context.Context, run *flows.Run) (any, error) {
		address, err := evaluateAddress(run)
		if err != nil {
			return nil, err
		}
		content, err := run.Connection(connection).(connections.BlobStore).OpenBlob(ctx, address)
		if isAllowedAbsence(err, r.Optional) {
			return absent, nil
		}
		if err != nil {
			return nil, err
		}
		defer content.Body.Close()
		data, err := r.readContent(ctx, run, content)
		if err != nil {
			return nil, err
		}
		body, err := r.parseContent(ctx, run, data, content.ContentType)
		if err != nil {
			return nil, fmt.Errorf("blob %.200s: %w", address, err)
		}
		result := convertBlobProperties(content.BlobProperties)
		result.Set("body", body)
		return result, nil
	}
}

// readContent reserves memory before it allocates any. Only a compressed blob needs more than its Size.
func (r *blobRead) readContent(ctx context.Context, run *flows.Run, content *connections.BlobContent) ([]byte, error) {
	maxSize := int64(r.MaxSize)
	var data []byte
	// The capacity is one byte more than the content, so that the read which finds its end needs no new buffer.
	for size := content.Size; size <= maxSize; size = max(min(2*size, maxSize), size+1) {
		if err := run.ReserveMemory(ctx, size-int64(len(data))); err != nil {
			return nil, err
		}
		data = append(make([]byte, 0, size+1), data...)
		for {
			count, err := content.Body.Read(data[len(data):cap(data)])
			data = data[:len(data)+count]
			if len(data) == cap(data) {
				break
			}
			if errors.Is(err, io.EOF) {
				return data, nil
			}
			if err != nil {
				return nil, err
			}
		}
	}
	return nil, flows.NewLimitError("blob %.200s is larger than maxSize, which is %d bytes; stream it with split, "+
		"or with the from of a write", content.Name, maxSize)
}

func (r *blobRead) parseContent(ctx context.Context, run *flows.Run, data []byte, contentType string) (any, error) {
	if r.Format.needsParser() {
		if err := run.ReserveMemoryToParse(ctx, data); err != nil {
			return nil, err
		}
	}
	return r.Format.decode(data, contentType, nil)
}

type blobDelete struct {
	Address blobAddressFields `yaml:",inline"`
	IfMatch flows.Template    `yaml:"ifMatch" doc:"Delete the blob only if it has this ETag."`
}

func (d *blobDelete) compile(c *flows.Compiler, connection flows.Connection) flows.Action {
	evaluateAddress := d.Address.compile(c)
	c.SetEndpoint(connection, d.Address.formatEndpoint("delete"))
	return compileDelete(c, connection, "blob", evaluateAddress, d.IfMatch, connections.BlobStore.DeleteBlob)
}

type blobList struct {
	Container flows.Template `yaml:"container" required:"true" doc:"The container."`
	Prefix    flows.Template `yaml:"prefix" doc:"List only the blobs whose names start with this text."`
	Page      pageFields     `yaml:",inline"`
}

func (l *blobList) compile(c *flows.Compiler, connection flows.Connection) flows.Action {
	evaluateContainer := compileText(c, "container", l.Container, connections.ValidateContainerName)
	evaluatePrefix := compileText(c, "prefix", l.Prefix, nil)
	evaluateContinuation := l.Page.compileContinuation(c)
	c.SetEndpoint(connection, "list "+l.Container.Source()+"/"+l.Prefix.Source())
	c.SetResultFields([]string{"blobs", "continuation"})
	return func(ctx context.Context, run *flows.Run) (_ any, err error) {
		query := connections.BlobQuery{Limit: l.Page.pageSize()}
		if query.Container, err = evaluateContainer(run); err != nil {
			return nil, err
		}
		if query.Prefix, err = evaluatePrefix(run); err != nil {
			return nil, err
		}
		if query.Continuation, err = evaluateContinuation(run); err != nil {
			return nil, err
		}
		page, err := run.Connection(connection).(connections.BlobStore).ListBlobs(ctx, query)
		if err != nil {
			return nil, err
		}
		blobs := make([]any, len(page.Blobs))
		for index, properties := range page.Blobs {
			blobs[index] = convertBlobProperties(properties)
		}
		continuation, err := l.Page.finishPage(ctx, run, blobs, page.Continuation)
		if err != nil {
			return nil, err
		}
		return message.ObjectOf("blobs", blobs, "continuation", continuation), nil
	}
}
