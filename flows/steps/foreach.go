package steps

import (
	"context"
	"errors"
	"fmt"

	"sluice/flows"
	"sluice/message"
)

// Foreach runs steps for each item of a list.
func Foreach() flows.Kind {
	return flows.Kind{
		Name:   "foreach",
		Doc:    "Runs steps for each item of a list, with `item` and `index` in scope.",
		Result: "A list of each item's last result.",
		New:    func() flows.StepConfig { return &foreachStep{} },
	}
}

type foreachStep struct {
	Items       flows.Template `yaml:"items" required:"true" doc:"A list of at most 10,000 items."`
	Concurrency int            `yaml:"concurrency" default:"1" min:"1" max:"256" doc:"The number of items that run concurrently. 1 keeps their order."`
	Steps       flows.Steps    `yaml:"steps" required:"true" doc:"The steps for each item."`
}

func (s *foreachStep) Compile(c *flows.Compiler) flows.Action {
	c.SetSummary(s.Items.Source())
	items := compileTyped(c, "items", s.Items, toList)
	steps := c.Loop("each item", s.Steps)
	c.SetOutline(flows.Outline{Items: s.Items, Concurrency: s.Concurrency})
	collect := c.ResultUsed()
	return func(ctx context.Context, run *flows.Run) (any, error) {
		list, err := items(run)
		if err != nil {
			return nil, err
		}
		results, err := run.Items(ctx, steps, list, s.Concurrency, collect)
		if err != nil || !collect {
			return nil, err
		}
		return results, nil
	}
}

func toList(value any) ([]any, error) {
	switch value := value.(type) {
	case []any:
		return value, nil
	case nil:
		return nil, errors.New("expected a list, got null; if it is optional, add ?? []")
	}
	return nil, fmt.Errorf("expected a list, got %s", message.DescribeNonList(value))
}
