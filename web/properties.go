package web

import (
	"encoding/json"
	"slices"

	"github.com/gin-gonic/gin"

	"sluice/app/edit"
	"sluice/appprops"
)

type propertyChange struct {
	// Value is text, or any other JSON value as it is written.
	Value json.RawMessage `json:"value"`
	edit.Confirmation
}

// overrideResponse is a property after it has been overridden.
type overrideResponse struct {
	*edit.Property
	// Warning is set if a higher layer keeps the override from taking effect.
	Warning string `json:"warning,omitempty"`
}

func (s *Server) listProperties(*gin.Context) ([]edit.Property, error) { return s.editor.Properties() }

// findProperty returns nil for a name that existed only as an override, once that is cleared.
func (s *Server) findProperty(name string) (*edit.Property, error) {
	all, err := s.editor.Properties()
	if index := slices.IndexFunc(all, func(p edit.Property) bool { return p.Name == name }); index >= 0 {
		return &all[index], nil
	}
	return nil, err
}

func (s *Server) setProperty(c *gin.Context) (*overrideResponse, error) {
	change, err := decode[propertyChange](c)
	if err != nil {
		return nil, err
	}
	value := string(change.Value)
	if value == "" || value == "null" {
		return nil, badRequest(`give a "value"; to clear an override, use DELETE`)
	}
	_ = json.Unmarshal(change.Value, &value) // A JSON value other than a string is kept as it is written.
	if err := s.getEditor(c).SetProperty(c.Param("name"), value, change.Confirmation); err != nil {
		return nil, err
	}
	property, err := s.findProperty(c.Param("name"))
	response := &overrideResponse{Property: property}
	if property != nil && property.Origin.Layer != appprops.LayerUI {
		response.Warning = "Saved, but it has no effect while " + property.Origin.Source + " sets the value."
	}
	return response, err
}

func (s *Server) clearProperty(c *gin.Context) (*edit.Property, error) {
	change, err := decode[propertyChange](c)
	if err == nil {
		err = s.getEditor(c).ClearProperty(c.Param("name"), change.Confirmation)
	}
	if err != nil {
		return nil, err
	}
	return s.findProperty(c.Param("name"))
}

func (s *Server) propertiesPage(c *gin.Context) (layoutData, error) {
	list, err := s.listProperties(c)
	return layoutData{Title: "Properties", Section: "properties", Page: list}, err
}
