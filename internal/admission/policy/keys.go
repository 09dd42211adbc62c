package policy

import (
	"bytes"
	"encoding/hex"
	"errors"
	"fmt"
	"strconv"
	"time"

	"gateway/internal/config"
	"gateway/internal/routing/iprange"
	"gateway/internal/routing/phpparam"
	"gateway/internal/routing/route"
	"gateway/internal/transport/httpmsg"
	"gateway/limit"
)

// maxLabelLength is the longest key that is shown as text rather than as its hash.
const maxLabelLength = 200

var errMissing = errors.New("is missing")

// keyError identifies the part of a key that could not be read.
type keyError struct {
	part  *keyPart // nil on success
	cause error
}

func (e keyError) formatReason() string { return fmt.Sprintf("the request's %s %v", e.part, e.cause) }

// globalKey is the only client of a global limit.
var (
	globalLabel = []byte("global")
	globalKey   = limit.NewTextClient(globalLabel)
)

type keyPart struct {
	config.KeyPart
	param *phpparam.Param
}

func newKeyPart(source config.KeyPart, names *phpparam.Names) keyPart {
	part := keyPart{KeyPart: source}
	if source.Kind == config.KeyParam {
		part.param = names.Add(source.Name, phpparam.ScalarOrArray)
	}
	return part
}

func isDisplayablePart(part config.KeyPart) bool {
	switch part.Kind {
	case config.KeyBearer, config.KeyHeader, config.KeyCookie, config.KeyParam:
		return false
	case config.KeyJWT:
		return part.Name == "sub"
	default:
		return true
	}
}

// buildKey sets the charge's Client and Label. A key's text is its parts' values
// joined by spaces, and the Client is the hash of that text. It can therefore
// never collide with an address, which is the fallback for a missing key.
func (p *Policy) buildKey(rc *RequestContext, c *Charge, now time.Time) keyError {
	l := c.Limit
	switch {
	case l.isKeyedOnlyBy(config.KeyIP):
		c.Client = rc.IPKey
		return keyError{}
	case l.isKeyedOnlyBy(config.KeyGlobal):
		c.Client, c.Label = globalKey, globalLabel
		return keyError{}
	}
	var missing keyError
	start, partEnds := len(rc.keyText), make([]int, 0, 8)
	for i := range l.parts {
		if i > 0 {
			rc.keyText = append(rc.keyText, ' ')
		}
		value, err := p.appendKeyPart(rc, &l.parts[i], now)
		switch {
		case err != nil:
			return keyError{&l.parts[i], err}
		case len(value) == 0:
			missing = keyError{&l.parts[i], errMissing}
		case i < len(l.parts)-1 && bytes.ContainsAny(value, ` "`):
			// Quoted, so that ("a b", "c") is not ("a", "b c").
			rc.keyText = strconv.AppendQuote(rc.keyText[:len(rc.keyText)-len(value)], string(value))
		}
		partEnds = append(partEnds, len(rc.keyText))
	}
	if missing.part == nil {
		text := rc.keyText[start:]
		c.Client = limit.NewTextClient(text)
		if l.isDisplayable && len(text) <= maxLabelLength && !resemblesAddressOrHash(text) {
			c.Label = text
		} else if len(l.parts) > 1 {
			c.Label = rc.buildMaskedLabel(l, start, partEnds)
		}
	}
	return missing
}

// resemblesAddressOrHash reports whether unban and reset might parse label as an address or a hash.
func resemblesAddressOrHash(label []byte) bool {
	return label[0] == '#' || bytes.ContainsAny(label, ".:") && len(bytes.TrimLeft(label, "0123456789abcdefABCDEF.:")) == 0
}

// appendKeyPart appends a part's value to rc.keyText and returns it. It is empty if the request has none.
func (p *Policy) appendKeyPart(rc *RequestContext, part *keyPart, now time.Time) (value []byte, err error) {
	start, header := len(rc.keyText), rc.Request.Header
	switch part.Kind {
	case config.KeyIP:
		addr, _ := rc.IPKey.Addr()
		rc.keyText = addr.AppendTo(rc.keyText)
	case config.KeyNetwork:
		rc.keyText = iprange.GetNetwork(rc.ClientAddr).AppendTo(rc.keyText)
	case config.KeyClearance:
		if id, isValid := rc.getClearance(); isValid {
			rc.keyText = hex.AppendEncode(append(rc.keyText, "clearance-"...), id[:])
		}
	case config.KeyGlobal:
		value = globalLabel
	case config.KeyUser:
		rc.keyText = append(rc.keyText, p.getUser(rc, now).Name...)
	case config.KeyHost:
		rc.keyText = route.AppendHost(rc.keyText, rc.Request.Host)
	case config.KeyPath:
		rc.keyText = rc.Match.AppendCanonicalPath(rc.keyText)
	case config.KeyBearer:
		value, err = header.GetBearerToken()
	case config.KeyHeader:
		value, err = header.GetUnique(part.Name)
	case config.KeyCookie:
		for sent := range (phpparam.CookieName{Name: part.Name}).FindRequestValues(header) {
			rc.keyText, _ = httpmsg.AppendUnescaped(rc.keyText, sent)
		}
	case config.KeyParam:
		rc.keyText, err = rc.Match.Params.AppendKey(rc.keyText, part.param, part.Digits)
	case config.KeyJWT:
		rc.keyText = append(rc.keyText, p.getToken(rc, now).GetClaim(part.Name)...)
	}
	rc.keyText = append(rc.keyText, value...)
	return rc.keyText[start:], err
}
