package config

import (
	"errors"
	"strings"

	"gateway/internal/config/yamldecode"
)

const maxWorkers = 100_000

// workerSetting is a count, "auto", or the zero value for "off".
type workerSetting struct {
	count  int
	isAuto bool
}

func newWorkersDecoder(u *Upstream) yamldecode.Decoder {
	return yamldecode.NewScalarType(parseWorkers, func() yamldecode.Schema {
		return yamldecode.Schema{
			Types: []string{"integer", "string", "boolean"}, Minimum: new(int64(1)), Maximum: new(int64(maxWorkers)),
			Pattern: `^\s*([-+]?[0-9_]+|auto|off)\s*$`,
		}
	}).IntoFunc(func(setting workerSetting) { u.Workers, u.AutoWorkers = setting.count, setting.isAuto })
}

func parseWorkers(text string) (workerSetting, error) {
	if strings.EqualFold(text, "auto") {
		return workerSetting{isAuto: true}, nil
	}
	if strings.Trim(text, "+-_0123456789") == "" {
		count, err := newIntegerParser(1, maxWorkers)(text)
		return workerSetting{count: count}, err
	}
	if isOn, err := yamldecode.ParseBool(text); isOn || err != nil {
		return workerSetting{}, errors.New("is not a worker count; write an integer, auto or off")
	}
	return workerSetting{}, nil
}
