package web

import (
	"net/http"

	"github.com/gin-gonic/gin"

	"sluice/app/edit"
)

type newFlowPage struct {
	queuesPage
	// Connection and Queue are the form's initial values.
	Connection, Queue string
}

func (s *Server) newFlowPage(c *gin.Context) (layoutData, error) {
	page := newFlowPage{queuesPage: s.findQueues(c), Connection: c.Query("connection"), Queue: c.Query("queue")}
	return layoutData{Title: "Create a flow", Section: "flows", Page: page}, nil
}

func (s *Server) addFlow(c *gin.Context) (flowDetail, error) {
	request, err := decode[edit.NewFlow](c)
	if err == nil {
		err = s.getEditor(c).AddFlow(request)
	}
	if err != nil {
		return flowDetail{}, err
	}
	flow := s.app.Current().Flow(request.Name)
	if flow == nil {
		return flowDetail{}, notFound("flow", request.Name)
	}
	c.Status(http.StatusCreated)
	return s.viewFlowDetail(c, flow), nil
}
