package busconfig

import (
	"fmt"
	"slices"

	"sluice/bus/entity"
)

// EntityAdder adds entities with Azure's defaults to a configuration. Each addition takes constant time.
type EntityAdder struct {
	config entity.Config
	// The indexes are keyed by normalized name.
	queueIndexes, topicIndexes map[string]int
	subscriptionIndexes        map[subscriptionKey]int
}

type subscriptionKey struct {
	topicIndex int
	name       string
}

// NewEntityAdder returns an EntityAdder that starts with a copy of c.
func NewEntityAdder(c entity.Config) *EntityAdder {
	c.Queues = slices.Clone(c.Queues)
	c.Topics = slices.Clone(c.Topics)
	a := &EntityAdder{
		config:              c,
		queueIndexes:        map[string]int{},
		topicIndexes:        map[string]int{},
		subscriptionIndexes: map[subscriptionKey]int{},
	}
	for index := range c.Queues {
		a.queueIndexes[entity.NormalizeName(c.Queues[index].Name)] = index
	}
	for topicIndex := range c.Topics {
		topic := &c.Topics[topicIndex]
		topic.Subscriptions = slices.Clone(topic.Subscriptions)
		a.topicIndexes[entity.NormalizeName(topic.Name)] = topicIndex
		for index := range topic.Subscriptions {
			name := entity.NormalizeName(topic.Subscriptions[index].Name)
			a.subscriptionIndexes[subscriptionKey{topicIndex, name}] = index
		}
	}
	return a
}

// Config returns the configuration. The EntityAdder must not be used afterwards.
func (a *EntityAdder) Config() entity.Config { return a.config }

// HasTopic reports whether the configuration has a topic of that name.
func (a *EntityAdder) HasTopic(name string) bool {
	_, found := a.topicIndexes[entity.NormalizeName(name)]
	return found
}

// AddQueue adds a queue, unless there is a queue or topic of that name.
// A queue that an earlier call added requires sessions if any call requires them.
func (a *EntityAdder) AddQueue(name string, sessions bool) error {
	if a.HasTopic(name) {
		return nil // a sender can use a queue or a topic
	}
	key := entity.NormalizeName(name)
	index, found := a.queueIndexes[key]
	if !found {
		added := entity.QueueConfig{Name: name, IfMissing: true}
		if err := added.Validate(); err != nil {
			return fmt.Errorf("the embedded bus cannot have this queue: %w", err)
		}
		index = len(a.config.Queues)
		a.queueIndexes[key] = index
		a.config.Queues = append(a.config.Queues, added)
	}
	queue := &a.config.Queues[index]
	queue.RequiresSession = queue.RequiresSession || queue.IfMissing && sessions
	return nil
}

// MarkReceived records that a trigger receives from the named queue, so that the bus makes it match the trigger.
func (a *EntityAdder) MarkReceived(name string) {
	if index, found := a.queueIndexes[entity.NormalizeName(name)]; found {
		a.config.Queues[index].HasReceiver = true
	}
}

// AddTopic adds a topic, unless it exists.
func (a *EntityAdder) AddTopic(name string) error {
	if a.HasTopic(name) {
		return nil
	}
	key := entity.NormalizeName(name)
	if _, isQueue := a.queueIndexes[key]; isQueue {
		return fmt.Errorf("%q is a queue of the embedded bus, not a topic", name)
	}
	added := entity.TopicConfig{Name: name, IfMissing: true}
	if err := added.Validate(); err != nil {
		return fmt.Errorf("the embedded bus cannot have this topic: %w", err)
	}
	a.topicIndexes[key] = len(a.config.Topics)
	a.config.Topics = append(a.config.Topics, added)
	return nil
}

// AddSubscription adds a subscription that gets every message, and its topic, unless they exist.
// It treats sessions as AddQueue does.
func (a *EntityAdder) AddSubscription(topicName, name string, sessions bool) error {
	if err := a.AddTopic(topicName); err != nil {
		return err
	}
	key := subscriptionKey{a.topicIndexes[entity.NormalizeName(topicName)], entity.NormalizeName(name)}
	topic := &a.config.Topics[key.topicIndex]
	index, found := a.subscriptionIndexes[key]
	if !found {
		added := entity.SubscriptionConfig{Name: name, IfMissing: true}
		if err := added.Validate(); err != nil {
			return fmt.Errorf("the embedded bus cannot have this subscription: %w", err)
		}
		index = len(topic.Subscriptions)
		a.subscriptionIndexes[key] = index
		topic.Subscriptions = append(topic.Subscriptions, added)
	}
	subscription := &topic.Subscriptions[index]
	subscription.RequiresSession = subscription.RequiresSession || subscription.IfMissing && sessions
	return nil
}
