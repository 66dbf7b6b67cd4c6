package expression

import (
	"errors"
	"fmt"
	"strings"
	"sync"

	"github.com/expr-lang/expr/file"
	"github.com/expr-lang/expr/vm"

	"sluice/message"
)

// MaxCost limits the time and memory of one evaluation. One unit of cost is one operation, one item of a list or
// object, or 16 bytes of text that is read or built.
const MaxCost = 5_000_000

const bytesPerUnit = 16

var (
	errCostLimit    = fmt.Errorf("the expression takes more than the limit of %d operations", MaxCost)
	errTooManyItems = fmt.Errorf(
		"the expression takes too many operations: it builds more than the limit of %d list items", message.MaxValues)
	errTooLarge = fmt.Errorf("the result is larger than the limit of %d MiB", message.MaxSize>>20)
	errTooDeep  = fmt.Errorf("the value is nested deeper than the limit of %d levels", message.MaxDepth)
)

// evaluation is the state of one execution of a program on the virtual machine.
type evaluation struct {
	scope   *Scope
	cost    int
	machine vm.VM
	// arguments is the stack of the arguments of fused calls.
	arguments []any
}

var evaluationPool = sync.Pool{New: func() any { return &evaluation{machine: vm.VM{MemoryBudget: message.MaxValues}} }}

// runProgram evaluates program in the scope s. A loop can build a value that is small in memory but huge when
// serialized, by referencing one list many times, so the result counts toward MaxCost if mayRepeatValues is set.
func runProgram(program *vm.Program, s *Scope, mayRepeatValues bool) (any, error) {
	e := evaluationPool.Get().(*evaluation)
	e.scope, e.cost = s, 0
	isInFunction := s != nil && s.caller != nil
	if isInFunction {
		e.cost = s.caller.cost
	}
	value, err := e.machine.Run(program, e)
	if err == nil && mayRepeatValues {
		err = e.addValueCost(value, 0)
	}
	if isInFunction {
		s.caller.cost = e.cost
	}
	openLoops := e.machine.Scopes
	e.release()
	if machineErr, ok := errors.AsType[*file.Error](err); ok {
		switch {
		case machineErr.Prev != nil:
			err = addItemPosition(machineErr.Prev, openLoops)
		case strings.Contains(machineErr.Message, "memory budget"):
			err = errTooManyItems
		default:
			err = errors.New(machineErr.Message)
		}
	}
	return value, err
}

// addItemPosition names the items at which err interrupted loops, outermost first. A limit and an invalid body do not
// depend on the item.
func addItemPosition(err error, openLoops []*vm.Scope) error {
	_, isBodyFailure := errors.AsType[*message.Failure](err)
	if len(openLoops) == 0 || isBodyFailure || errors.Is(err, errCostLimit) {
		return err
	}
	positions := make([]string, len(openLoops))
	for index, loop := range openLoops {
		positions[index] = fmt.Sprintf("item %d", loop.Index)
	}
	return fmt.Errorf("%w (at %s)", err, strings.Join(positions, ", in its "))
}

// maxPooledStackLength keeps a stack that a long list has grown out of the pool.
const maxPooledStackLength = 1024

// release returns e to the pool, without any reference to message data.
func (e *evaluation) release() {
	stack, arguments := e.machine.Stack[:0], e.arguments[:0]
	if max(cap(stack), cap(arguments)) > maxPooledStackLength {
		return
	}
	clear(stack[:cap(stack)])
	clear(arguments[:cap(arguments)])
	*e = evaluation{machine: vm.VM{Stack: stack, MemoryBudget: message.MaxValues}, arguments: arguments}
	evaluationPool.Put(e)
}

// call applies fn to args, and adds the cost of one operation.
func (e *evaluation) call(fn callFunc, args []any) (any, error) {
	if err := e.addCost(1); err != nil {
		return nil, err
	}
	return fn(e, args)
}

// addCost adds cost to the total, and returns errCostLimit if the total exceeds MaxCost.
func (e *evaluation) addCost(cost int) error {
	e.cost += cost
	if e.cost > MaxCost {
		return errCostLimit
	}
	return nil
}

// reserveBytes adds the cost of a string of size bytes. It must be called before the string is allocated.
func (e *evaluation) reserveBytes(size int) error {
	if size < 0 || size > message.MaxSize {
		return errTooLarge
	}
	return e.addCost(size / bytesPerUnit)
}

// shallowCost returns the cost of one pass over v, excluding the values nested in it.
func shallowCost(v any) int {
	switch x := v.(type) {
	case string:
		return 1 + len(x)/bytesPerUnit
	case []byte:
		return 1 + len(x)/bytesPerUnit
	case []any:
		return 1 + len(x)
	case *message.Object:
		return 1 + 4*x.Len()
	}
	return 1
}

// addValueCost adds the cost of traversing v, including all nested values. The parameter depth is the nesting level of
// v.
func (e *evaluation) addValueCost(v any, depth int) error {
	if depth > message.MaxDepth {
		return errTooDeep
	}
	switch x := v.(type) {
	case []any:
		for _, item := range x {
			if err := e.addValueCost(item, depth+1); err != nil {
				return err
			}
		}
	case *message.Object:
		for _, item := range x.All() {
			if err := e.addValueCost(item, depth+1); err != nil {
				return err
			}
		}
	default:
		return e.addCost(shallowCost(v))
	}
	return e.addCost(1)
}
