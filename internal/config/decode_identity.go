package config

import (
	"crypto"
	"errors"
	"fmt"
	"slices"
	"strings"

	"gateway/internal/config/yamldecode"

	"github.com/golang-jwt/jwt/v5"
	"golang.org/x/text/encoding/unicode"
)

// httpTokenPattern matches a header or cookie name (RFC 9110, section 5.6.2).
const httpTokenPattern = "[\\w!#$%&'*+.^`|~-]+"

var (
	parseHeaderName = newRegexpParser(httpTokenPattern, "is not a header name; write it like X-Api-Key")
	parseCookieName = newRegexpParser(httpTokenPattern, "is not a cookie name; write it like cookie:PHPSESSID")
	parseKeyKind    = newEnumParser[KeyKind]("a key", keyKindNames)
	sessionType     = yamldecode.NewTextType(parseSession)
)

func parseKeyPart(text string) (KeyPart, error) {
	kindText, name, _ := strings.Cut(text, ":")
	kind, err := parseKeyKind(kindText)
	part := KeyPart{Kind: kind, Name: strings.TrimSpace(name)}
	if kind == KeyParam {
		part.Name, part.Digits = strings.CutSuffix(part.Name, ":digits")
	}
	switch {
	case err != nil:
	case kind < KeyHeader && part.Name != "":
		err = fmt.Errorf("takes no name; write just %s", kind)
	case kind >= KeyHeader && part.Name == "":
		err = fmt.Errorf("needs a name; write it like %s:NAME", kind)
	case kind == KeyHeader:
		part.Name, err = parseHeaderName(strings.ToLower(part.Name))
	case kind == KeyCookie:
		_, err = parseCookieName(part.Name)
	case kind == KeyParam && strings.Contains(part.Name, ":"):
		err = errors.New("has an unknown suffix; write param:NAME or param:NAME:digits")
	}
	return part, err
}

// parseKey parses one part of a limit's or a tier's key.
func (l *loader) parseKey(text string) (KeyPart, error) {
	part, err := parseKeyPart(text)
	switch {
	case err != nil:
	case part.Kind == KeyJWT && l.config.JWT == nil:
		err = errors.New("needs a way to verify tokens; add jwt at the top level")
	case part.Kind == KeyCookie && strings.HasSuffix(part.Name, "*"):
		err = errors.New("ends in *, which only session and outcomes allow; give the full cookie name")
	}
	return part, err
}

func parseSession(text string) (Session, error) {
	part, err := parseKeyPart(text)
	if err != nil || !slices.Contains([]KeyKind{KeyCookie, KeyHeader, KeyBearer}, part.Kind) {
		return Session{}, errors.New("cannot identify a session; write cookie:NAME, header:NAME or bearer")
	}
	session := Session{Kind: part.Kind, Name: part.Name}
	if part.Kind == KeyCookie {
		session.Name, session.Prefix = strings.CutSuffix(part.Name, "*")
		session.Name, session.Suffix = strings.CutPrefix(session.Name, "*")
	}
	if session.Prefix && session.Suffix {
		return Session{}, errors.New("has a * at both ends; keep one of them")
	}
	return session, nil
}

func (l *loader) declareJWT(j *JWT) yamldecode.Mapping {
	return yamldecode.Mapping{Finish: j.validateFields, Fields: yamldecode.Fields{
		"secret": stringType.IntoFunc(func(secret string) { j.Secret = []byte(secret) }).
			Describe("HMAC secret."),
		"public_key": yamldecode.NewTextType(l.parsePublicKey).Into(&j.PublicKey).
			Describe("RSA, ECDSA or Ed25519 public key: PEM text, or the path of a PEM file."),
		"jwks_url": yamldecode.NewTextType(validateHTTPURL).Into(&j.JWKSURL).
			Describe("URL of a JSON Web Key Set."),
		"issuer": stringType.Into(&j.Issuer).
			Describe("Required value of the iss claim."),
		"audience": stringType.Into(&j.Audience).
			Describe("Required value of the aud claim."),
	}}
}

func (j *JWT) validateFields(s yamldecode.Section) {
	s.RequireExactlyOne("secret", "public_key", "jwks_url")
	const minSecretLength = 32 // RFC 7518, section 3.2
	if j.Secret != nil && len(j.Secret) < minSecretLength {
		s.Locate("secret").ReportWarning("is short enough to be brute-forced from one token; use 32 or more random characters")
	}
}

// parsePublicKey parses PEM text, or the file at that path.
func (l *loader) parsePublicKey(text string) (_ crypto.PublicKey, err error) {
	pem := []byte(text)
	if !strings.HasPrefix(text, "-----") {
		if pem, err = l.readReferencedFile(text); err != nil {
			return nil, err
		}
	}
	if key, err := jwt.ParseRSAPublicKeyFromPEM(pem); err == nil {
		return key, nil
	}
	if key, err := jwt.ParseECPublicKeyFromPEM(pem); err == nil {
		return key, nil
	}
	if key, err := jwt.ParseEdPublicKeyFromPEM(pem); err == nil {
		return key, nil
	}
	return nil, errors.New("is not a public key; give an RSA, ECDSA or Ed25519 public key in PEM")
}

func (l *loader) addTier(entry yamldecode.Entry, tier *Tier) {
	tier.Name = entry.Name
	l.config.Tiers = append(l.config.Tiers, *tier)
}

func (l *loader) declareTier(tier *Tier) yamldecode.Mapping {
	var fileText []byte
	return yamldecode.Mapping{
		SchemaName: "tier",
		Fields: yamldecode.Fields{
			"by": yamldecode.NewTextType(l.parseKey).Into(&tier.By).
				Describe("Key whose value determines membership, such as ip or jwt:plan.").MarkRequired(),
			"values": l.newTierValuesDecoder(tier).
				Describe("Key values of the members; IP ranges if the key is ip.").MarkDeferred(),
			"file": yamldecode.NewTextType(l.readUTF8File).Into(&fileText).
				Describe("UTF-8 file with one value per line, instead of values."),
		},
		Finish: func(s yamldecode.Section) {
			switch {
			case !s.RequireExactlyOne("values", "file") || !s.IsValid("by", "file") || !s.Has("by"):
			case tier.By.Kind == KeyGlobal:
				s.Locate("by").ReportError("global does not distinguish clients; use another key")
			case s.Has("file"):
				tier.addValuesFromFile(s.Locate("file"), fileText)
			default:
				s.DecodeDeferred("values")
			}
		},
	}
}

// newTierValuesDecoder returns a decoder of IP ranges or of strings, depending on t.By.
func (l *loader) newTierValuesDecoder(t *Tier) yamldecode.Decoder {
	stringsDecoder := stringType.IntoList(&t.Values).MarkSecret()
	// Every scalar is valid in the schema of ranges, so that covers strings too.
	return yamldecode.Decoder{BuildSchema: l.newRangesDecoder(&t.Ranges).BuildSchema, Decode: func(v yamldecode.Value) {
		if t.By.Kind == KeyIP {
			l.newRangesDecoder(&t.Ranges).Decode(v)
		} else {
			stringsDecoder.Decode(v)
		}
	}}
}

// readUTF8File returns the contents of a UTF-8 file without its byte order mark.
func (l *loader) readUTF8File(path string) ([]byte, error) {
	text, err := l.readReferencedFile(path)
	if err != nil {
		return nil, err
	}
	if slices.Contains(text, 0) {
		return nil, errors.New("is not UTF-8 text; save it as UTF-8")
	}
	return unicode.UTF8BOM.NewDecoder().Bytes(text)
}

func (t *Tier) addValuesFromFile(file yamldecode.Value, text []byte) {
	if t.By.Kind == KeyIP {
		t.Ranges = parseRangesFile(file, text)
		return
	}
	readListFile(file, text, "#", func(value string) error {
		t.Values = append(t.Values, value)
		return nil
	})
}
