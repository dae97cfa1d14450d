package transport

import (
	"strings"
	"unicode"
)

// Match reports whether topic matches pattern. In a pattern, "*" stands for one word and "#" for any
// number of words, none included.
func Match(pattern, topic string) bool {
	if pattern == topic {
		return true
	}
	// Only the latest "#" ever needs to take more words, so the time is at worst quadratic.
	var afterHash, hashTook string
	seenHash := false
	for topic != "" {
		want, restOfPattern, _ := strings.Cut(pattern, ".")
		word, restOfTopic, _ := strings.Cut(topic, ".")
		switch {
		case want == "#":
			seenHash, afterHash, hashTook = true, restOfPattern, topic
			pattern = restOfPattern
		case pattern != "" && (want == "*" || want == word):
			pattern, topic = restOfPattern, restOfTopic
		case seenHash:
			_, hashTook, _ = strings.Cut(hashTook, ".")
			pattern, topic = afterHash, hashTook
		default:
			return false
		}
	}
	return strings.Trim(pattern, "#.") == ""
}

// ValidatePattern returns an [ErrPermanent] that says what is wrong with a pattern. A topic or pattern
// is at most 255 bytes of dot-separated, non-empty words, with no spaces or invisible characters.
func ValidatePattern(pattern string) error { return checkWords("pattern", pattern) }

func validateTopic(topic string) error {
	if isPlain(topic) {
		return nil
	}
	if strings.ContainsAny(topic, "*#") {
		return invalid("topic %.255q has a wildcard; only a subscription can use * and #", topic)
	}
	return checkWords("topic", topic)
}

// isPlain knows the usual topic in one pass, since each layer checks every event's.
func isPlain(topic string) bool {
	last := byte('.')
	for i := range len(topic) {
		c := topic[i]
		if c <= '*' || c > '~' || c == '.' && last == '.' {
			return false
		}
		last = c
	}
	return last != '.' && len(topic) <= maxShortText
}

func checkWords(what, s string) error {
	if err := checkName(what, s); err != nil {
		return err
	}
	for word := range strings.SplitSeq(s, ".") {
		if word == "" {
			return invalid("%s %q has an empty word", what, s)
		}
		if len(word) > 1 && strings.ContainsAny(word, "*#") {
			return invalid("%s %q has a wildcard inside the word %q; * and # stand for whole words", what, s, word)
		}
	}
	return nil
}

// checkName refuses what would make two names look alike.
func checkName(what, s string) error {
	if s == "" {
		return invalid("%s is empty", what)
	}
	if err := checkText(what, s); err != nil {
		return err
	}
	if strings.ContainsFunc(s, func(r rune) bool { return r == ' ' || !unicode.IsPrint(r) }) {
		return invalid("%s %q has a space or an invisible character", what, s)
	}
	return nil
}
