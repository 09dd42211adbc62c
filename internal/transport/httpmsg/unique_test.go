package httpmsg_test

import (
	"errors"
	"testing"

	"gateway/internal/testutil/testenv"
	"gateway/internal/transport/httpmsg"
)

func TestGetUniqueRejectsConflictingValues(t *testing.T) {
	if actual, err := testenv.NewHeader("X-Key: a", "x-key: a").GetUnique("x-key"); string(actual) != "a" || err != nil {
		t.Errorf("repeated: got %q, %v", actual, err)
	}
	if _, err := testenv.NewHeader("X-Key:", "X-Key: b").GetUnique("x-key"); !errors.Is(err, httpmsg.ErrConflict) {
		t.Errorf("different: got %v", err)
	}
}

func TestGetBearerToken(t *testing.T) {
	for value, expected := range map[string]string{
		"Bearer abc": "abc", "bEARER   abc": "abc", "Basic abc": "", "Bearer": "",
		"Bearer abc,1": "", "Bearer 1 Bearer abc": "",
	} {
		if actual, _ := testenv.NewHeader("Authorization: " + value).GetBearerToken(); string(actual) != expected {
			t.Errorf("%q: got %q, expected %q", value, actual, expected)
		}
	}
}
