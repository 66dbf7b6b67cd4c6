package httpreceiver

import (
	"net/http"
	"time"

	"sluice/triggers"
)

// NewTestHandler returns the handler of one flow for flow tests. It routes, authenticates and responds as a Server
// does, and runs the flow on the calling goroutine with the request's context. It uses no network, so under jwt it
// accepts only the token of AddTestCredentials.
func NewTestHandler(trigger *triggers.Trigger, runFlow triggers.Handler, now func() time.Time) http.Handler {
	e := newEndpoint(trigger)
	if jwt, isJWT := e.auth.authenticator.(*jwtAuthenticator); isJWT {
		jwt.verify = jwt.verifyFlowTestToken
	}
	mux := http.NewServeMux()
	mux.HandleFunc(e.settings.formatPattern(), func(writer http.ResponseWriter, request *http.Request) {
		x := exchange{request: request, budget: new(bodyBudget)}
		var job *triggers.Job
		rejected := x.authenticateAndReadBody(e, now())
		if rejected == nil {
			job, rejected = e.newJob(request, x.body, x.claims, now())
		}
		if rejected != nil {
			writeResponse(writer, rejected.toResponse(), "")
			return
		}
		outcome := runFlow(request.Context(), job)
		writeResponse(writer, e.buildResponse(job.Message, &outcome), job.Message.Broker.MessageID)
	})
	return http.HandlerFunc(func(writer http.ResponseWriter, request *http.Request) { serveMux(mux, writer, request) })
}

// AddTestCredentials adds to request the signature, token or key that the handler of NewTestHandler accepts.
func (s *Settings) AddTestCredentials(request *http.Request, body []byte, now time.Time) {
	s.Auth.newAuthentication().addCredentials(request, body, now)
}
