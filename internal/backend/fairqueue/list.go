package fairqueue

// linkedList is a doubly linked list whose nodes are fields of its items, so that
// queueing a request allocates nothing. The zero value is empty.
type linkedList[T any] struct {
	front, back *listNode[T]
	length      int
}

type listNode[T any] struct {
	previous, next *listNode[T]
	item           *T // nil unless the node is in a list
}

func (l *linkedList[T]) pushBack(node *listNode[T], item *T) {
	*node = listNode[T]{previous: l.back, item: item}
	if l.back == nil {
		l.front = node
	} else {
		l.back.next = node
	}
	l.back = node
	l.length++
}

// removeNode does nothing if node is in no list.
func (l *linkedList[T]) removeNode(node *listNode[T]) {
	if node.item == nil {
		return
	}
	if node.previous == nil {
		l.front = node.next
	} else {
		node.previous.next = node.next
	}
	if node.next == nil {
		l.back = node.previous
	} else {
		node.next.previous = node.previous
	}
	*node = listNode[T]{}
	l.length--
}
