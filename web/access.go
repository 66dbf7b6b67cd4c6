package web

import (
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/gin-gonic/gin"

	"sluice/app"
	"sluice/app/edit"
	"sluice/message"
)

// hiddenText replaces, for a viewer, a text that may quote a message.
const hiddenText = "the details need the operator role"

// user is the sender of a request. The zero value is not signed in.
type user struct {
	Name string
	Role app.Role
	// IsOwner is set for the holder of the sign-in link or of the token, who runs the process and has its identities.
	IsOwner bool
}

type userKey struct{}

// getUser returns the user that identifyUser has found.
func getUser(c *gin.Context) user {
	value, _ := c.Get(userKey{})
	found, _ := value.(user)
	return found
}

// getEditor returns the editor for the changes of the request's user.
func (s *Server) getEditor(c *gin.Context) *edit.Editor {
	if getUser(c).IsOwner {
		return s.editor
	}
	return s.editor.RestrictIdentities()
}

// identifyUser is the middleware that finds the user of every request.
func (s *Server) identifyUser(c *gin.Context) {
	scheme, token, _ := strings.Cut(c.GetHeader("Authorization"), " ")
	if strings.EqualFold(scheme, "Bearer") && s.auth.isToken(strings.TrimSpace(token)) {
		c.Set(userKey{}, user{Name: tokenUserName, Role: app.Admin, IsOwner: true})
		return
	}
	sessionID, _ := c.Cookie(s.cookieName())
	if name, isFound := s.auth.findSession(sessionID); isFound {
		c.Set(userKey{}, user{Name: name, Role: app.Admin, IsOwner: true})
		return
	}
	c.Set(userKey{}, s.findOIDCUser(c))
}

// requireRole returns the middleware that rejects a user below role, and writes the audit log. Its lines have a
// request's path, which contains names but never values.
func (s *Server) requireRole(role app.Role) gin.HandlerFunc {
	return func(c *gin.Context) {
		u := getUser(c)
		attributes := []any{
			"method", c.Request.Method, "path", c.Request.URL.Path, "from", c.RemoteIP(),
			"user", u.Name, "role", u.Role.String(),
		}
		switch {
		case role == app.NoRole:
		case u.Role == app.NoRole:
			s.requestSignIn(c)
		case u.Role < role:
			s.log.Warn("web request denied", attributes...)
			s.respondWithError(c, newRoleError(u, role))
		case c.Request.Method != http.MethodGet:
			c.Next()
			if c.Writer.Status() < http.StatusBadRequest {
				s.log.Info("web request", attributes...)
			}
		}
	}
}

func newRoleError(u user, required app.Role) error {
	text := fmt.Sprintf("this needs the %s role, and %s has the %s role", required, u.Name, u.Role)
	return &apiError{status: http.StatusForbidden, Code: "forbidden", Text: text}
}

// mayReadMessages reports whether the user may see message data: bodies, step results and custom properties, and the
// texts of failures, which often quote them. A route that a viewer may request must leave all of those out otherwise.
func mayReadMessages(c *gin.Context) bool { return getUser(c).Role >= app.Operator }

// filterFailureText returns the text of a run's failure, or hiddenText if the user may not read it.
func filterFailureText(c *gin.Context, text string) string {
	if text == "" || mayReadMessages(c) {
		return text
	}
	return hiddenText
}

// filterMessage returns m or, if the user may not read it, a copy with only its ids, times and dead-letter reason.
func filterMessage(c *gin.Context, m messageView) messageView {
	if mayReadMessages(c) {
		return m
	}
	broker := m.Broker
	return messageView{Size: m.Size, IsHidden: true, Message: &message.Message{
		State:       m.State,
		ScheduledAt: m.ScheduledAt,
		Broker: message.BrokerProperties{
			MessageID: broker.MessageID, CorrelationID: broker.CorrelationID, SessionID: broker.SessionID,
			SequenceNumber: broker.SequenceNumber, DeliveryCount: broker.DeliveryCount,
			EnqueuedTime: broker.EnqueuedTime, TimeToLive: broker.TimeToLive,
			ContentType: broker.ContentType, DeadLetterReason: broker.DeadLetterReason,
		},
	}}
}

// filterRuns removes the message data from list, unless the user may read it.
func filterRuns(c *gin.Context, list runList) runList {
	if mayReadMessages(c) {
		return list
	}
	for runIndex := range list.Runs {
		run := &list.Runs[runIndex]
		run.Body, run.Description = "", filterFailureText(c, run.Description)
		// The steps are shared with the recorded run.
		run.Steps = slices.Clone(run.Steps)
		for stepIndex := range run.Steps {
			step := &run.Steps[stepIndex]
			step.Result, step.Withheld, step.Error = "", "", filterFailureText(c, step.Error)
		}
	}
	return list
}
