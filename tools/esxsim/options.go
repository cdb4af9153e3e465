package main

import (
	"slices"
	"strings"

	"github.com/vmware/govmomi/vim25/mo"
	"github.com/vmware/govmomi/vim25/soap"
	"github.com/vmware/govmomi/vim25/types"
)

// optionManager holds the advanced options.
type optionManager struct{ manager }

func addOptions(h *host) {
	config := h.config()
	config.Option, config.OptionDef = nil, nil
	add := func(key string, value any, kind types.BaseOptionType) {
		config.Option = append(config.Option, &types.OptionValue{Key: key, Value: value})
		config.OptionDef = append(config.OptionDef, types.OptionDef{ElementDescription: described(key), OptionType: kind})
	}
	long := func(key string, value, greatest int64) {
		add(key, value, &types.LongOption{Max: greatest, DefaultValue: value})
	}
	text := func(key, value string) { add(key, value, &types.StringOption{DefaultValue: value}) }
	boolean := func(key string) { add(key, false, &types.BoolOption{Supported: true}) }

	levels := &types.ChoiceOption{DefaultIndex: 3}
	for _, level := range []string{"none", "error", "warning", "info", "verbose", "trivia"} {
		levels.ChoiceInfo = append(levels.ChoiceInfo, new(described(level)))
	}
	text("Annotations.WelcomeMessage", "")
	add("Config.HostAgent.log.level", "info", levels)
	boolean("Config.HostAgent.plugins.solo.enableMob")
	add("Security.AccountLockFailures", int32(5), &types.IntOption{Max: 100, DefaultValue: 5})
	long("Syslog.global.defaultRotate", 8, 100)
	long("Syslog.global.defaultSize", 1024, 10240)
	text("Syslog.global.logDir", "[] /scratch/log")
	boolean("Syslog.global.logDirUnique")
	text("Syslog.global.logHost", "")
	long("UserVars.ESXiShellInteractiveTimeOut", 0, 86400)
	long("UserVars.ESXiShellTimeOut", 0, 86400)
	long("UserVars.SuppressShellWarning", 0, 1)
	h.registry.Put(&optionManager{h.manager(h.system.ConfigManager.AdvancedOption)})
}

func described(key string) types.ElementDescription {
	return types.ElementDescription{Key: key, Description: types.Description{Label: key, Summary: key}}
}

func (m *optionManager) Get() mo.Reference {
	return &mo.OptionManager{Self: m.Self, Setting: m.host.config().Option, SupportedOption: m.host.config().OptionDef}
}

// QueryOptions takes a whole key, or the name of a subtree, which ends in a dot.
func (m *optionManager) QueryOptions(req *types.QueryOptions) soap.HasFault {
	isSubtree := req.Name == "" || strings.HasSuffix(req.Name, ".")
	var found []types.BaseOptionValue
	for _, option := range m.host.config().Option {
		if key := option.GetOptionValue().Key; key == req.Name || isSubtree && strings.HasPrefix(key, req.Name) {
			found = append(found, option)
		}
	}
	if found == nil {
		return refuse(&types.InvalidName{Name: req.Name})
	}
	return answer(types.QueryOptionsResponse{Returnval: found})
}

// UpdateOptions changes all or none.
func (m *optionManager) UpdateOptions(req *types.UpdateOptions) soap.HasFault {
	config := m.host.config()
	updated := slices.Clone(config.Option)
	for _, changed := range req.ChangedValue {
		option := changed.GetOptionValue()
		index := slices.IndexFunc(config.OptionDef, func(known types.OptionDef) bool { return known.Key == option.Key })
		if index < 0 {
			return refuse(&types.InvalidName{Name: option.Key})
		}
		if !fits(option.Value, config.OptionDef[index].OptionType) {
			return refuse(invalid(option.Key))
		}
		updated[index] = option
	}
	config.Option = updated
	return answer(types.UpdateOptionsResponse{})
}

func fits(value any, kind types.BaseOptionType) bool {
	switch kind := kind.(type) {
	case *types.LongOption:
		number, ok := value.(int64)
		return ok && kind.Min <= number && number <= kind.Max
	case *types.IntOption:
		number, ok := value.(int32)
		return ok && kind.Min <= number && number <= kind.Max
	case *types.BoolOption:
		_, ok := value.(bool)
		return ok
	case *types.ChoiceOption:
		return slices.ContainsFunc(kind.ChoiceInfo, func(choice types.BaseElementDescription) bool {
			return value == choice.GetElementDescription().Key
		})
	}
	_, ok := value.(string)
	return ok
}
