package httpreceiver

import "net/http"

// serveMux is mux.ServeHTTP, except that its 404 and 405 responses are JSON, like every other rejection.
func serveMux(mux *http.ServeMux, writer http.ResponseWriter, request *http.Request) {
	if handler, pattern := mux.Handler(request); pattern == "" {
		recorder := statusRecorder{header: http.Header{}}
		handler.ServeHTTP(&recorder, request)
		switch recorder.status {
		case http.StatusNotFound:
			writeResponse(writer, newRejection(recorder.status, "no flow has this path").toResponse(), "")
			return
		case http.StatusMethodNotAllowed:
			response := newRejection(recorder.status, "no flow has this method at this path").toResponse()
			writer.Header()["Allow"] = recorder.header["Allow"]
			writeResponse(writer, response, "")
			return
		}
	}
	mux.ServeHTTP(writer, request)
}

// statusRecorder is an http.ResponseWriter that discards the body.
type statusRecorder struct {
	header http.Header
	status int
}

func (r *statusRecorder) Header() http.Header { return r.header }

func (r *statusRecorder) WriteHeader(status int) { r.status = status }

func (r *statusRecorder) Write(data []byte) (int, error) { return len(data), nil }
