package app

import (
	"slices"
	"strings"

	"sluice/bus/busconfig"
	"sluice/bus/entity"
	"sluice/settings/yamlfile"
)

const codeEntity = "entity"

// addEntities sets v.entities to the entities in bus.yaml plus those that flows name on the embedded bus. It adds the
// triggers' sources first, because only a trigger declares that its queue requires sessions.
func (v *Version) addEntities(report *yamlfile.Report, flows []*Flow) {
	entities := busconfig.NewEntityAdder(v.listed)
	isEmbedded := func(name string) bool {
		c := v.Connection(name)
		return c != nil && c.Embedded()
	}
	reportError := func(at yamlfile.Locator, err error) {
		if err != nil {
			report.Errorf(at, codeEntity, "%v", err)
		}
	}
	for _, flow := range flows {
		connection, source := flow.Queue()
		if source == nil || !isEmbedded(connection) {
			continue
		}
		sessions := flow.Trigger.RequiresSessions
		if source.Queue != "" {
			reportError(flow.Node.At("trigger.queue"), entities.AddQueue(source.Queue, sessions))
			entities.MarkReceived(source.Queue)
		} else if source.Topic != "" && source.Subscription != "" {
			err := entities.AddSubscription(source.Topic, source.Subscription, sessions)
			reportError(flow.Node.At("trigger.topic"), err)
		}
	}
	// Topics are added first, because a reply destination is a queue only if no step uses its name for a topic.
	for _, isTopicPass := range []bool{true, false} {
		for _, flow := range flows {
			for _, to := range flow.Compiled.Uses.Destinations {
				switch {
				case !isEmbedded(to.Connection) || to.Topic != isTopicPass:
				case to.Topic:
					reportError(to.At, entities.AddTopic(to.Name))
				case !to.MayBeTopic || !entities.HasTopic(to.Name):
					reportError(to.At, entities.AddQueue(to.Name, false))
				}
			}
		}
	}
	v.entities = entities.Config()
}

// IsTopic reports whether the app knows the name as that of a topic.
func (v *Version) IsTopic(name string) bool {
	return slices.ContainsFunc(v.entities.Topics, func(topic entity.TopicConfig) bool {
		return strings.EqualFold(topic.Name, name)
	})
}

// Entities returns the queues, topics and subscriptions that the app names, sorted.
func (v *Version) Entities() []string {
	var names []string
	for _, queue := range v.entities.Queues {
		names = append(names, queue.Name)
	}
	for _, topic := range v.entities.Topics {
		names = append(names, topic.Name)
		for _, subscription := range topic.Subscriptions {
			names = append(names, topic.Name+"/Subscriptions/"+subscription.Name)
		}
	}
	for _, flow := range v.Flows {
		if _, source := flow.Queue(); source != nil {
			names = append(names, source.Entity())
		}
		for _, to := range flow.Compiled.Uses.Destinations {
			names = append(names, to.Name)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// Seed is a message file that bus.yaml sends to a queue or topic when it creates it.
type Seed struct{ Entity, File string }

// FirstSeed returns the first seed in bus.yaml, if the app uses the embedded bus and has one.
func (v *Version) FirstSeed() (Seed, bool) {
	file := yamlfile.Read(v.Files, busconfig.FileName, new(yamlfile.Report))
	for _, entities := range []*yamlfile.Node{file.Get("queues"), file.Get("topics")} {
		if entities == nil || !v.usesEmbeddedBus() {
			continue
		}
		for _, entity := range entities.Entries {
			seed := entity.Value.Get("seed")
			if !seed.IsEmpty() && !strings.Contains(entity.Key.Text+seed.Text, "${{") {
				return Seed{entity.Key.Text, seed.Text}, true
			}
		}
	}
	return Seed{}, false
}

func (v *Version) usesEmbeddedBus() bool {
	return slices.ContainsFunc(v.Connections, (*Connection).Embedded)
}
