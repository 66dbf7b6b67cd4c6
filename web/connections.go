package web

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/gin-gonic/gin"

	"sluice/app"
	"sluice/app/edit"
	"sluice/connections"
	"sluice/settings"
)

// connectionCheckInterval is how often each connection is checked while a page shows it.
const connectionCheckInterval = 15 * time.Second

type connectionView struct {
	Name string `json:"name"`
	Type string `json:"type"`
	// State is connected, failing or checking.
	State   string `json:"state"`
	Problem string `json:"problem,omitempty"`
	// Caveat is set for a connection that is reachable, but whose sign-in could not be verified.
	Caveat   string   `json:"caveat,omitempty"`
	Embedded bool     `json:"embedded,omitempty"`
	Broker   bool     `json:"broker"`
	UsedBy   []string `json:"usedBy"`
}

// checkConnection returns an error if the connection does not work, or else what the check could not verify.
func checkConnection(ctx context.Context, c *app.Connection) (caveat string, err error) {
	verifier, ok := c.Open.(connections.Verifier)
	if !ok {
		return "", c.Open.Check(ctx)
	}
	verification, err := verifier.Verify(ctx)
	if errors.Is(err, connections.ErrSignInUnconfirmed) {
		return err.Error(), nil
	}
	return verification.Caveat, err
}

func (s *Server) viewConnections(c *gin.Context, all []*app.Connection) []connectionView {
	views, outages := make([]connectionView, len(all)), s.app.Outages()
	for i, checked := range s.checks.get(s.ctx, c, all, connectionCheckInterval) {
		conn := all[i]
		v := connectionView{
			Name: conn.Name, Type: conn.Type.Name, State: "connected", Problem: s.describeError(checked.err),
			Embedded: conn.Embedded(), Broker: conn.Broker != nil, UsedBy: append([]string{}, conn.Users...),
		}
		for _, outage := range outages {
			if outage.Connection == conn.Name {
				v.Problem = cmp.Or(v.Problem, filterFailureText(c, s.app.Redact(outage.Cause)))
			}
		}
		switch {
		case v.Problem != "":
			v.State = "failing"
		case checked.loadedAt.IsZero():
			v.State = "checking"
		default:
			v.Caveat = s.app.Redact(checked.value)
		}
		views[i] = v
	}
	return views
}

func (s *Server) listConnections(c *gin.Context) ([]connectionView, error) {
	return s.viewConnections(c, s.app.Current().Connections), nil
}

type connectionForm struct {
	Name   string   `json:"name"`
	Type   string   `json:"type"`
	UsedBy []string `json:"usedBy"`
	edit.Form
}

func (s *Server) loadConnectionForm(name string) (connectionForm, *app.Connection, error) {
	conn := s.app.Current().Connection(name)
	if conn == nil {
		return connectionForm{}, nil, notFound("connection", name)
	}
	form, err := s.editor.Connection(conn)
	return connectionForm{conn.Name, conn.Type.Name, append([]string{}, conn.Users...), form}, conn, err
}

func (s *Server) showConnection(c *gin.Context) (connectionForm, error) {
	form, _, err := s.loadConnectionForm(c.Param("connection"))
	return form, err
}

func (s *Server) addConnection(c *gin.Context) (connectionForm, error) {
	change, err := decode[edit.ConnectionChange](c)
	if err == nil {
		err = s.getEditor(c).AddConnection(change)
	}
	if err != nil {
		return connectionForm{}, err
	}
	c.Status(http.StatusCreated)
	form, _, err := s.loadConnectionForm(change.Name)
	return form, err
}

func (s *Server) saveConnection(c *gin.Context) (connectionForm, error) {
	change, err := decode[edit.ConnectionChange](c)
	switch {
	case err != nil:
	case change.Name != "" && change.Name != c.Param("connection"):
		err = badRequest("a connection cannot be renamed, since flows name it")
	default:
		change.Name = c.Param("connection")
		err = s.getEditor(c).SaveConnection(change)
	}
	if err != nil {
		return connectionForm{}, err
	}
	return s.showConnection(c)
}

func (s *Server) deleteConnection(c *gin.Context) (struct{}, error) {
	return struct{}{}, s.getEditor(c).DeleteConnection(c.Param("connection"), c.Query("revision"))
}

type testResult struct {
	OK     bool         `json:"ok"`
	Checks []edit.Check `json:"checks"`
}

func (s *Server) testConnection(c *gin.Context) (testResult, error) {
	request, err := decode[struct {
		edit.ConnectionChange
		Queue string `json:"queue"`
	}](c)
	if err != nil {
		return testResult{}, err
	}
	request.Name = c.Param("connection")
	ctx, cancel := withBrokerTimeout(c)
	defer cancel()
	checks, err := s.getEditor(c).TestConnection(ctx, request.ConnectionChange, strings.TrimSpace(request.Queue))
	s.checks.invalidate(s.app.Current().Connection(request.Name))
	hasFailed := slices.ContainsFunc(checks, func(check edit.Check) bool { return check.Problem != "" })
	return testResult{OK: !hasFailed, Checks: checks}, err
}

type typeView struct {
	Name   string           `json:"name"`
	Doc    string           `json:"doc"`
	Broker bool             `json:"broker"`
	Fields []settings.Field `json:"fields"`
}

func viewType(t connections.Type) typeView {
	declaration := t.NewSettings()
	_, broker := declaration.(connections.BrokerSettings)
	return typeView{t.Name, t.Doc, broker, settings.Fields(declaration)}
}

func (s *Server) listTypes(*gin.Context) ([]typeView, error) {
	var views []typeView
	for _, t := range s.app.Types() {
		views = append(views, viewType(t))
	}
	return views, nil
}

func (s *Server) connectionsPage(c *gin.Context) (layoutData, error) {
	list, err := s.listConnections(c)
	return layoutData{Title: "Connections", Section: "connections", Live: true, Page: list}, err
}

type connectionPage struct {
	// Connection is nil for a new one, which can be of any of Types.
	Connection *connectionView
	Types      []typeView
	Type       typeView
	Form       formView
}

func (s *Server) newConnectionPage(c *gin.Context) (layoutData, error) {
	var page connectionPage
	page.Types, _ = s.listTypes(c)
	typeName := c.DefaultQuery("type", page.Types[0].Name)
	index := slices.IndexFunc(page.Types, func(t typeView) bool { return t.Name == typeName })
	if index < 0 {
		return layoutData{}, notFound("type of connection", c.Query("type"))
	}
	page.Type = page.Types[index]
	form, err := s.editor.BlankConnection(page.Type.Name)
	if err == nil {
		page.Form, err = s.viewForm("", form, nil)
	}
	return layoutData{Title: "Add a connection", Section: "connections", Page: page}, err
}

func (s *Server) connectionPage(c *gin.Context) (layoutData, error) {
	form, conn, err := s.loadConnectionForm(c.Param("connection"))
	if err != nil {
		return layoutData{}, err
	}
	page := connectionPage{Connection: &s.viewConnections(c, []*app.Connection{conn})[0], Type: viewType(conn.Type)}
	page.Form, err = s.viewForm(conn.Name, form.Form, nil)
	return layoutData{Title: conn.Name, Section: "connections", Live: true, Page: page}, err
}
