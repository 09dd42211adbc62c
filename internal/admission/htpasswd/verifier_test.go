package htpasswd

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"gateway/internal/testutil/testenv"
)

var startTime = time.Unix(1_800_000_000, 0)

// secretHash is the SHA-1 entry for the password "secret".
const secretHash = "{SHA}5en6G6MezRroT3XKqkdPOmY/BfQ="

func encodeBasic(credentials string) []byte {
	return []byte("Basic " + base64.StdEncoding.EncodeToString([]byte(credentials)))
}

func writePasswordFile(t *testing.T, content string) string {
	filename := filepath.Join(t.TempDir(), "htpasswd")
	testenv.WriteFile(t, filename, content)
	return filename
}

func expectStatus(t *testing.T, v *Verifier, filename, credentials string, client byte, now time.Time, expected int) {
	t.Helper()
	if result := v.Verify(nil, filename, encodeBasic(credentials), [16]byte{client}, now); result.Status != expected {
		t.Errorf("%q: got status %d (%v), expected %d", credentials, result.Status, result.Err, expected)
	}
}

func TestVerifiesEveryFormatThatHtpasswdWrites(t *testing.T) {
	for _, flags := range []string{"-B", "-m", "-s", "-d", "-2", "-5", "-5 -r 6000"} {
		for _, password := range []string{"secret", "pä:ss w0rd", "x", strings.Repeat("long", 30)} {
			line := testenv.MustRunCommand(t, testenv.Command{Program: "htpasswd", Args: append(strings.Fields(flags), "-nb", "ann", password)})
			v, filename := NewVerifier(), writePasswordFile(t, line)
			t.Run(flags, func(t *testing.T) {
				expectStatus(t, v, filename, "ann:!"+password, 1, startTime, http.StatusUnauthorized)
				expectStatus(t, v, filename, "ann:"+password, 1, startTime, 0)
				expectStatus(t, v, filename, "ann:", 1, startTime, http.StatusUnauthorized)
				expectStatus(t, v, filename, "Ann:"+password, 1, startTime, http.StatusUnauthorized)
			})
		}
	}
}

func TestReadsFilesAsEditorsSaveThem(t *testing.T) {
	filename := writePasswordFile(t, "\ufeffann:"+secretHash+"\r\n\r\n# bob:"+secretHash+"\r\n  cy:"+secretHash+":comment  \rann:other\r\nplain:secret\r\n"+
		"slow:$2y$31$"+strings.Repeat("a", 53)+"\nslower:$6$rounds=999999999$salt$digest")
	v := NewVerifier()
	for credentials, expected := range map[string]int{"ann:secret": 0, "cy:secret": 0, "# bob:secret": 401, "plain:secret": 401, "slow:x": 401, "slower:x": 401} {
		expectStatus(t, v, filename, credentials, 1, startTime, expected)
	}
	message := fmt.Sprint(CheckFile(filename))
	for _, expected := range []string{":6: the password is not a supported hash", ":7: the bcrypt hash", ":8: the hash's round count"} {
		if !strings.Contains(message, expected) {
			t.Errorf("CheckFile returned %q, expected %q in it", message, expected)
		}
	}
	expectStatus(t, v, filename+".missing", "ann:secret", 1, startTime, http.StatusInternalServerError)
	expectStatus(t, v, "/dev/zero", "ann:secret", 1, startTime, http.StatusInternalServerError)
}

func TestChangedPasswordAppliesWithinASecond(t *testing.T) {
	v, filename := NewVerifier(), writePasswordFile(t, "ann:"+secretHash)
	expectStatus(t, v, filename, "ann:secret", 1, startTime, 0)
	expectStatus(t, v, filename, "ann:new", 1, startTime, http.StatusUnauthorized)
	testenv.WriteFile(t, filename, testenv.MustRunCommand(t, testenv.Command{Program: "htpasswd", Args: []string{"-nb", "ann", "new"}}))
	expectStatus(t, v, filename, "ann:new", 1, startTime.Add(time.Second), 0)
	expectStatus(t, v, filename, "ann:secret", 1, startTime.Add(time.Second), http.StatusUnauthorized)
}

func TestLimitsFailuresPerClientAndFile(t *testing.T) {
	v, filename := NewVerifier(), writePasswordFile(t, "ann:"+secretHash)
	for range 3 * failureBurst {
		expectStatus(t, v, filename, "ann:secret", 1, startTime, 0)
		expectStatus(t, v, filename, "ann:repeated", 1, startTime, http.StatusUnauthorized)
	}
	for i := range failureBurst - 1 {
		expectStatus(t, v, filename, fmt.Sprint("user", i, ":guess"), 1, startTime, http.StatusUnauthorized)
	}
	expectStatus(t, v, filename, "ann:secret", 1, startTime, http.StatusTooManyRequests)
	expectStatus(t, v, filename, "ann:secret", 2, startTime, 0)
	expectStatus(t, v, writePasswordFile(t, "ann:"+secretHash), "ann:secret", 1, startTime, 0)
	expectStatus(t, v, filename, "ann:secret", 1, startTime.Add(failureInterval), 0)
}

// replaceChecker makes ann's hash take duration, and returns the number of computations.
func replaceChecker(v *Verifier, filename string, duration time.Duration) *atomic.Int32 {
	accounts, _ := v.accounts.getFile(filename, startTime)
	hashCount, checkPassword := new(atomic.Int32), accounts["ann"].checkPassword
	accounts["ann"].checkPassword = func(password []byte) bool {
		hashCount.Add(1)
		time.Sleep(duration)
		return checkPassword(password)
	}
	return hashCount
}

func TestBoundsHashing(t *testing.T) {
	filename := writePasswordFile(t, "ann:"+secretHash)
	const requestCount = 250
	for name, test := range map[string]struct {
		getRequest     func(i int) (credentials string, client byte)
		maxHashCount   int32
		expectedStatus int
	}{
		"one page load":       {func(int) (string, byte) { return "ann:secret", 1 }, 1, 0},
		"parallel guesses":    {func(i int) (string, byte) { return fmt.Sprint("ann:", i), 1 }, failureBurst, http.StatusTooManyRequests},
		"distributed guesses": {func(i int) (string, byte) { return fmt.Sprint("ann:", i), byte(i) }, 17, http.StatusServiceUnavailable},
	} {
		synctest.Test(t, func(t *testing.T) {
			v := NewVerifier()
			v.hashSlots = make(chan struct{}, 1)
			hashCount := replaceChecker(v, filename, 300*time.Millisecond)
			var group sync.WaitGroup
			var matchCount atomic.Int32
			for i := range requestCount {
				group.Go(func() {
					credentials, client := test.getRequest(i)
					if v.Verify(nil, filename, encodeBasic(credentials), [16]byte{client}, startTime).Status == test.expectedStatus {
						matchCount.Add(1)
					}
				})
			}
			group.Wait()
			if hashCount.Load() > test.maxHashCount || matchCount.Load() < requestCount-test.maxHashCount {
				t.Errorf("%s: %d hashes, and %d responses with status %d", name, hashCount.Load(), matchCount.Load(), test.expectedStatus)
			}
		})
	}
}

func TestCachedCredentialsDoNotAllocate(t *testing.T) {
	v, filename, authorization := NewVerifier(), writePasswordFile(t, "ann:"+secretHash), encodeBasic("ann:secret")
	buffer := make([]byte, 0, 16)
	if count := testing.AllocsPerRun(100, func() { v.Verify(buffer, filename, authorization, [16]byte{}, startTime) }); count != 0 {
		t.Errorf("got %v allocations, expected 0", count)
	}
}

func FuzzParseAccounts(f *testing.F) {
	f.Add("ann:" + secretHash + "\nbob:$apr1$salt$digest\ncy:abcdefghijklm\ndee:$5$rounds=1000$salt$digest")
	f.Fuzz(func(t *testing.T, content string) {
		for user, account := range parseAccounts("file", []byte(content)) {
			if account.err == nil && account.checkPassword([]byte("not in the corpus")) {
				t.Errorf("user %q accepts an arbitrary password", user)
			}
		}
	})
}
