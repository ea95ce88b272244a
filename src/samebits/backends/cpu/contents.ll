; A Python built-in that compares dicts and lists with a record of their items. contents.py describes it.

declare ptr @PyBytes_AsString(ptr)
declare ptr @PyBool_FromLong(i64)
declare i64 @PyDict_Size(ptr)
declare i32 @PyDict_Next(ptr, ptr, ptr, ptr)
declare i64 @PyList_Size(ptr)
declare ptr @PyList_GetItem(ptr, i64)

@name = internal constant [10 x i8] c"unchanged\00"
; A PyMethodDef, with the flag METH_O
@method = global { ptr, ptr, i32, ptr } { ptr @name, ptr @unchanged, i32 8, ptr null }

define internal i1 @same_dict(ptr %dict, i64 %words, ptr %items) nounwind {
entry:
  %position = alloca i64
  %pair = alloca [2 x ptr]
  %value.at = getelementptr ptr, ptr %pair, i64 1
  store i64 0, ptr %position
  %length = call i64 @PyDict_Size(ptr %dict)
  %twice = shl i64 %length, 1
  %fits = icmp eq i64 %twice, %words
  br i1 %fits, label %next, label %differs
next:
  %item = phi ptr [ %items, %entry ], [ %following, %compare ]
  %status = call i32 @PyDict_Next(ptr %dict, ptr %position, ptr %pair, ptr %value.at)
  %is_done = icmp eq i32 %status, 0
  br i1 %is_done, label %same, label %compare
compare:
  %seen_value.at = getelementptr ptr, ptr %item, i64 1
  %following = getelementptr ptr, ptr %item, i64 2
  %key = load ptr, ptr %pair
  %value = load ptr, ptr %value.at
  %seen_key = load ptr, ptr %item
  %seen_value = load ptr, ptr %seen_value.at
  %is_key = icmp eq ptr %key, %seen_key
  %is_value = icmp eq ptr %value, %seen_value
  %is_pair = and i1 %is_key, %is_value
  br i1 %is_pair, label %next, label %differs
same:
  ret i1 true
differs:
  ret i1 false
}

define internal i1 @same_list(ptr %list, i64 %words, ptr %items) nounwind {
entry:
  %length = call i64 @PyList_Size(ptr %list)
  %fits = icmp eq i64 %length, %words
  br i1 %fits, label %next, label %differs
next:
  %position = phi i64 [ 0, %entry ], [ %following, %compare ]
  %is_done = icmp eq i64 %position, %words
  br i1 %is_done, label %same, label %compare
compare:
  %item = call ptr @PyList_GetItem(ptr %list, i64 %position)
  %seen.at = getelementptr ptr, ptr %items, i64 %position
  %seen = load ptr, ptr %seen.at
  %following = add i64 %position, 1
  %is_item = icmp eq ptr %item, %seen
  br i1 %is_item, label %next, label %differs
same:
  ret i1 true
differs:
  ret i1 false
}

; The record is the root, then { container, is_dict, words, items... } for each container, then a null.
define internal ptr @unchanged(ptr %self, ptr %root) nounwind {
entry:
  %record = call ptr @PyBytes_AsString(ptr %self)
  %seen_root = load ptr, ptr %record
  %first = getelementptr ptr, ptr %record, i64 1
  %is_root = icmp eq ptr %root, %seen_root
  br i1 %is_root, label %next, label %answer
next:
  %row = phi ptr [ %first, %entry ], [ %following, %dict ], [ %following, %list ]
  %container = load ptr, ptr %row
  %is_done = icmp eq ptr %container, null
  br i1 %is_done, label %answer, label %choose
choose:
  %kind.at = getelementptr i64, ptr %row, i64 1
  %words.at = getelementptr i64, ptr %row, i64 2
  %items = getelementptr i64, ptr %row, i64 3
  %kind = load i64, ptr %kind.at
  %words = load i64, ptr %words.at
  %following = getelementptr ptr, ptr %items, i64 %words
  %is_dict = icmp ne i64 %kind, 0
  br i1 %is_dict, label %dict, label %list
dict:
  %is_same_dict = call i1 @same_dict(ptr %container, i64 %words, ptr %items)
  br i1 %is_same_dict, label %next, label %answer
list:
  %is_same_list = call i1 @same_list(ptr %container, i64 %words, ptr %items)
  br i1 %is_same_list, label %next, label %answer
answer:
  %holds = phi i64 [ 0, %entry ], [ 1, %next ], [ 0, %dict ], [ 0, %list ]
  %result = call ptr @PyBool_FromLong(i64 %holds)
  ret ptr %result
}
