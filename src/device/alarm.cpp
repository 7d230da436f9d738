#include "device/alarm.h"

#include <utility>

#include "reprise/error.h"

namespace reprise {

void Alarm::abandon(std::string message) {
  const std::scoped_lock lock(mutex_);
  if (!is_abandoned_) why_abandoned_ = std::move(message);
  is_abandoned_ = true;
}

void Alarm::check() {
  if (is_abandoned_) throw CommunicationError(why_abandoned_);
}

}  // namespace reprise
